// Pan, zoom and search in one picture of a graph. The scripts of this folder are joined into one module.

const SMALLEST_READABLE = 0.62;

class Canvas {
  constructor(element, onResize) {
    this.element = element;
    this.svg = element.querySelector("svg");
    this.width = this.svg.width.baseVal.value;
    this.height = this.svg.height.baseVal.value;
    this.isUntouched = true;
    element.addEventListener("pointerdown", (event) => this.drag(event));
    element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.key(event));
    // The output may be drawn while it is hidden, when it has no size yet.
    this.observer = new ResizeObserver(onResize);
    this.observer.observe(element);
  }

  place(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  neededHeight() {
    return this.height * Math.min((this.element.clientWidth - 12) / this.width, 1);
  }

  /** To stay at `smallest`, a picture may run past the bottom, but never past the sides. */
  fit(smallest = 0) {
    const { clientWidth: width, clientHeight: height } = this.element;
    const whole = Math.min((width - 12) / this.width, (height - 12) / this.height, 1);
    const scale = Math.max(whole, Math.min(smallest, (width - 12) / this.width));
    this.place((width - this.width * scale) / 2, Math.max((height - this.height * scale) / 2, 6), scale);
  }

  /** Keeps the zoom of the picture that this one replaces, if they are alike. */
  takeOver(old) {
    if (!old || old.isUntouched || old.width !== this.width || old.height !== this.height) return;
    this.isUntouched = false;
    this.place(old.x, old.y, old.scale);
  }

  move(dx, dy) {
    this.isUntouched = false;
    this.place(this.x + dx, this.y + dy, this.scale);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, 0.02), 4);
    const ratio = scale / this.scale;
    this.isUntouched = false;
    this.place(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  reveal(node) {
    const [box, own] = [node.getBoundingClientRect(), this.element.getBoundingClientRect()];
    if (box.left < own.left || box.right > own.right || box.top < own.top || box.bottom > own.bottom) {
      this.move((own.left + own.right - box.left - box.right) / 2, (own.top + own.bottom - box.top - box.bottom) / 2);
    }
  }

  /** Dims the nodes that lack the text. Each call with `onward` shows the next one that has it. */
  search(query, onward) {
    const nodes = [...this.svg.querySelectorAll(".node")];
    const found = nodes.filter((node) => node.textContent.toLowerCase().includes(query));
    nodes.forEach((node) => node.classList.toggle("jl-dimmed", !found.includes(node)));
    this.match = onward ? (this.match ?? 0) + 1 : 0;
    if (query && found.length) this.reveal(found[this.match % found.length]);
  }

  drag(start) {
    if (start.button !== 0) return;
    const done = new AbortController();
    let last = start;
    this.wasDragged = false;
    const follow = (event) => {
      this.wasDragged ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 3;
      if (!this.wasDragged) return;
      this.move(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    window.addEventListener("pointermove", follow, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      window.addEventListener(end, () => done.abort(), { signal: done.signal });
    }
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel has to keep scrolling the notebook
    event.preventDefault();
    const own = this.element.getBoundingClientRect();
    const step = Math.max(Math.min(event.deltaY, 30), -30);
    this.zoom(Math.exp(-step / 150), event.clientX - own.left, event.clientY - own.top);
  }

  key(event) {
    const action = {
      ArrowLeft: () => this.move(50, 0),
      ArrowRight: () => this.move(-50, 0),
      ArrowUp: () => this.move(0, 50),
      ArrowDown: () => this.move(0, -50),
      "+": () => this.zoom(1.33),
      "=": () => this.zoom(1.33),
      "-": () => this.zoom(0.75),
      0: () => this.fit(),
    }[event.key];
    if (action && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      action();
    }
  }
}
