// Shows the HTML that Python draws, and handles what needs no kernel: pan, zoom, search and selection.

const TABS = { graph: "Graph", source: "Source", passes: "Passes", ir: "IR", speed: "Speed" };
const SMALLEST_READABLE = 0.62;
const FRAME = `
  <div class="jl-verdict" role="status"></div>
  <div class="jl-options" role="group" aria-label="Compiler options"></div>
  <div class="jl-help"></div>
  <div class="jl-bar">
    <div class="jl-tabs" role="tablist"></div>
    <span class="jl-status" role="status"></span>
    <button type="button" class="jl-flags" title="Copy the flags for these options"></button>
  </div>
  <div class="jl-progress"></div>
  <details class="jl-error" hidden><summary></summary><pre></pre></details>
  <div class="jl-panel" role="tabpanel"></div>`;
const HELP = "Untick a pass to compile and measure again without it. Your variables stay as they are.";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function classWith(element, prefix) {
  return [...(element?.classList ?? [])].find((name) => name.startsWith(prefix));
}

/** Pan and zoom for one picture. */
class Canvas {
  constructor(element) {
    this.element = element;
    this.svg = element.querySelector("svg");
    this.width = this.svg.width.baseVal.value;
    this.height = this.svg.height.baseVal.value;
    this.isUntouched = true;
    element.addEventListener("pointerdown", (event) => this.drag(event));
    element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.key(event));
    // The output may be drawn while it is hidden, when it has no size yet.
    this.observer = new ResizeObserver(() => this.isUntouched && this.fit(SMALLEST_READABLE));
    this.observer.observe(element);
  }

  place(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  neededHeight() {
    return this.height * Math.min(Math.max(this.element.clientWidth / this.width || 1, SMALLEST_READABLE), 1);
  }

  fit(smallest = 0) {
    const { clientWidth: width, clientHeight: height } = this.element;
    const whole = Math.min((width - 12) / this.width, (height - 12) / this.height, 1);
    const scale = Math.max(whole, Math.min(smallest, Math.max((width - 12) / this.width, smallest * 0.75)));
    this.place((width - this.width * scale) / 2, Math.max((height - this.height * scale) / 2, 6), scale);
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
    if (action) {
      event.preventDefault();
      action();
    }
  }
}

class Explorer {
  constructor(model, root) {
    Object.assign(this, { model, root, canvases: [], selected: null, waiting: 0 });
    root.innerHTML = FRAME;
    root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take the arrow keys and letters
    this.panel = this.find(".jl-panel");
    this.buildOptions();
    this.buildTabs();
    this.panel.addEventListener("click", (event) => this.click(event));
    this.panel.addEventListener("dblclick", (event) => this.fold(event));
    this.panel.addEventListener("input", (event) => this.input(event.target));
    root.addEventListener("keydown", (event) => this.step(event));
    this.find(".jl-flags").addEventListener("click", () => this.copyFlags());
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  set(name, value) {
    this.model.set(name, value);
    this.model.save_changes();
  }

  choose(changes) {
    this.set("choices", { ...this.model.get("choices"), ...changes });
  }

  request(message) {
    this.waiting += 1;
    this.model.send(message);
    this.showBusy();
  }

  answered() {
    this.waiting = Math.max(this.waiting - 1, 0);
    this.showOptions();
    this.showBusy();
  }

  buildOptions() {
    const help = this.find(".jl-help");
    // Every other piece is between backticks.
    const explain = (text) =>
      help.replaceChildren(...text.split("`").map((piece, at) => (at % 2 ? make("code", {}, piece) : piece)));
    explain(HELP);
    for (const [name, text] of Object.entries(this.model.get("switches"))) {
      const box = make("input", { type: "checkbox", name });
      const label = make("label", { title: text.replaceAll("`", "") }, box, name);
      box.addEventListener("change", () => this.request({ options: { [name]: box.checked } }));
      for (const type of ["mouseenter", "focusin"]) label.addEventListener(type, () => explain(text));
      for (const type of ["mouseleave", "focusout"]) label.addEventListener(type, () => explain(HELP));
      this.find(".jl-options").append(label);
    }
  }

  buildTabs() {
    for (const [name, title] of Object.entries(TABS)) {
      const tab = make("button", { type: "button", name, role: "tab" }, title);
      tab.addEventListener("click", () => this.set("tab", name));
      this.find(".jl-tabs").append(tab);
    }
  }

  /** Arrow keys step through the tabs, the passes and the stages. */
  step(event) {
    const way = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!way || !event.target.matches("[role=tab], button[data-choice]")) return;
    event.preventDefault();
    const next = way > 0 ? event.target.nextElementSibling : event.target.previousElementSibling;
    next?.focus();
    next?.click();
  }

  async copyFlags() {
    const button = this.find(".jl-flags");
    try {
      await navigator.clipboard.writeText(this.model.get("flags"));
      button.textContent = "Copied";
      setTimeout(() => this.showOptions(), 900);
    } catch {
      getSelection().selectAllChildren(button); // pages served over plain HTTP have no clipboard
    }
  }

  click({ target }) {
    const button = target.closest("button");
    if (button?.dataset.choice) {
      this.choose({ [button.dataset.choice]: button.dataset.value });
    } else if (button?.dataset.action) {
      this.request({ action: button.dataset.action });
    } else if (button?.dataset.zoom) {
      const factor = Number(button.dataset.zoom);
      this.canvases.forEach((canvas) => (factor ? canvas.zoom(factor) : canvas.fit()));
    } else if (!this.canvases.some((canvas) => canvas.wasDragged && canvas.element.contains(target))) {
      const line = classWith(target.closest("[class*=' line-'], [class^='line-']"), "line-");
      if (line || target.closest(".jl-canvas")) {
        this.selected = line === this.selected ? null : line;
        this.showSelection();
      }
    }
  }

  fold({ target }) {
    const group = classWith(target.closest("[class*=' group-']"), "group-");
    if (!group) return;
    const name = `${target.closest(".jl-pane").dataset.side}:${group.slice("group-".length)}`;
    const groups = new Set(this.model.get("choices").groups ?? []);
    if (!groups.delete(name)) groups.add(name);
    this.choose({ groups: [...groups] });
  }

  input(target) {
    if (target.dataset.choice) return this.choose({ [target.dataset.choice]: target.value, groups: [] });
    const query = target.value.trim().toLowerCase();
    for (const canvas of this.canvases) {
      const nodes = [...canvas.svg.querySelectorAll(".node")];
      const found = nodes.filter((node) => node.textContent.toLowerCase().includes(query));
      nodes.forEach((node) => node.classList.toggle("jl-dimmed", !found.includes(node)));
      if (query && found.length) canvas.reveal(found[0]);
    }
  }

  showSelection() {
    this.panel.querySelectorAll(".jl-selected").forEach((element) => element.classList.remove("jl-selected"));
    if (!this.selected) return;
    this.panel.querySelectorAll(`.${this.selected}`).forEach((element) => element.classList.add("jl-selected"));
  }

  revealSelection() {
    for (const listing of this.panel.querySelectorAll(".jl-listing")) {
      const row = listing.querySelector(".jl-selected");
      if (row) listing.scrollTop = row.offsetTop - listing.clientHeight / 3;
    }
    for (const canvas of this.canvases) {
      const node = canvas.svg.querySelector(".node.jl-selected");
      if (node) canvas.reveal(node);
    }
  }

  showPanel() {
    const { choice, value } = this.panel.contains(document.activeElement) ? document.activeElement.dataset : {};
    this.release();
    this.panel.innerHTML = this.model.get("panel");
    this.canvases = [...this.panel.querySelectorAll(".jl-canvas")].map((element) => new Canvas(element));
    const needed = Math.max(...this.canvases.map((canvas) => canvas.neededHeight()), 0);
    this.panel.style.setProperty("--jl-needed", `${needed + 24}px`);
    this.canvases.forEach((canvas) => canvas.fit(SMALLEST_READABLE));
    this.showSelection();
    this.revealSelection();
    const controls = [...this.panel.querySelectorAll("[data-choice]")];
    controls.find(({ dataset }) => dataset.choice === choice && dataset.value === value)?.focus({ preventScroll: true });
  }

  showTab() {
    for (const tab of this.find(".jl-tabs").children) {
      const isOpen = tab.name === this.model.get("tab");
      tab.setAttribute("aria-selected", isOpen);
      tab.tabIndex = isOpen ? 0 : -1;
    }
  }

  showOptions() {
    this.find(".jl-flags").textContent = this.model.get("flags");
    if (this.waiting) return; // boxes that were clicked since would flip back for a moment
    for (const box of this.root.querySelectorAll(".jl-options input")) {
      box.checked = this.model.get("options")[box.name];
    }
  }

  showVerdict() {
    this.find(".jl-verdict").innerHTML = this.model.get("verdict") || '<span class="jl-headline">jitlens</span>';
  }

  showBusy() {
    const text = this.model.get("busy") || (this.waiting ? "Waiting for the kernel…" : "");
    this.find(".jl-status").textContent = text;
    this.root.setAttribute("aria-busy", Boolean(text));
  }

  showError() {
    const [first, ...rest] = this.model.get("error").split("\n");
    this.find(".jl-error").hidden = !first;
    this.find(".jl-error summary").textContent = first;
    this.find(".jl-error pre").textContent = rest.join("\n").trim();
  }

  release() {
    this.canvases.forEach((canvas) => canvas.observer.disconnect());
  }
}

function render({ model, el }) {
  const explorer = new Explorer(model, el.appendChild(make("div", { className: "jitlens" })));
  const views = {
    verdict: explorer.showVerdict,
    options: explorer.showOptions,
    flags: explorer.showOptions,
    tab: explorer.showTab,
    panel: explorer.showPanel,
    busy: explorer.showBusy,
    error: explorer.showError,
  };
  for (const [name, show] of Object.entries(views)) {
    model.on(`change:${name}`, () => show.call(explorer));
    show.call(explorer);
  }
  model.on("msg:custom", () => explorer.answered());
  return () => explorer.release();
}

export default { render };
