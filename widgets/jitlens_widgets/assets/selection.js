// One selection for all tabs: a set of the user's lines. Whatever comes from a line has its `line-…` class.

const LINKED = "[class*=' line-'], [class^='line-']";

function classesWith(element, prefix) {
  return [...(element?.classList ?? [])].filter((name) => name.startsWith(prefix));
}

class Selection {
  constructor(root, label) {
    Object.assign(this, { root, label, lines: [], cursor: null });
    label.addEventListener("click", () => this.pick(null));
  }

  /** Picking what is picked already clears the selection. */
  toggle(element) {
    const isPicked = classesWith(element, "line-").join() === this.lines.join();
    this.pick(isPicked ? null : element);
  }

  pick(element) {
    this.lines = classesWith(element, "line-");
    this.cursor = element;
    this.show();
  }

  /** Picks the next or the previous linked element in a container, and gives it. */
  walk(container, way) {
    const items = [...container.querySelectorAll(LINKED)];
    const from = items.includes(this.cursor) ? this.cursor : container.querySelector(".jl-selected");
    const next = from ? items[items.indexOf(from) + way] : items[0];
    if (next) this.pick(next);
    return next;
  }

  show() {
    const lines = new Set(this.lines.flatMap((line) => [line, `via-${line}`]));
    for (const element of this.root.querySelectorAll(LINKED)) {
      element.classList.toggle("jl-selected", [...element.classList].some((name) => lines.has(name)));
      element.classList.toggle("jl-cursor", element === this.cursor);
    }
    const numbers = this.lines.map((line) => Number(line.split("-").at(-1))).sort((a, b) => a - b);
    const text = numbers.length > 4 ? `${numbers.length} lines` : `line${numbers[1] ? "s" : ""} ${numbers.join(", ")}`;
    this.label.hidden = !numbers.length;
    this.label.textContent = `${text} ×`;
    this.label.setAttribute("aria-label", `Clear the selection of ${text}`);
  }

  reveal(canvases) {
    for (const list of this.root.querySelectorAll("[data-walk]")) {
      const row = list.querySelector(".jl-selected");
      if (row) list.scrollTop += row.getBoundingClientRect().top - list.getBoundingClientRect().top - list.clientHeight / 3;
    }
    for (const canvas of canvases) {
      const node = canvas.svg.querySelector(".node.jl-selected");
      if (node) canvas.reveal(node);
    }
  }
}
