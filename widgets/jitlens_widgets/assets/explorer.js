// Shows the HTML that Python draws, and reports what the user does to it.

const TABS = { graph: "Graph", source: "Source", passes: "Passes", placement: "Placement", ir: "IR", speed: "Speed" };
const EXPORTS = { html: "Explorer as HTML", svg: "Graph as SVG", dot: "Graph as DOT", json: "Timeline as Chrome trace" };
const FRAME = `
  <div class="jl-verdict" role="status"></div>
  <div class="jl-options jl-pass-options" role="group" aria-label="Compiler passes"></div>
  <div class="jl-options jl-other-options" role="group" aria-label="Other options"></div>
  <div class="jl-hints">
    <span class="jl-help"></span>
    <span class="jl-status" role="status"></span>
    <button type="button" class="jl-button jl-cancel" data-action="cancel" hidden>Cancel</button>
  </div>
  <div class="jl-bar">
    <div class="jl-tabs" role="tablist"></div>
    <button type="button" class="jl-selection" hidden></button>
    <button type="button" class="jl-flags" title="Copy the flags for these options"><code></code><span></span></button>
    <details class="jl-export"><summary>Export</summary><div></div></details>
  </div>
  <div class="jl-progress" role="progressbar" aria-label="Progress" hidden><div></div></div>
  <details class="jl-error" role="alert" hidden><summary></summary><pre></pre></details>
  <div class="jl-panel" role="tabpanel"></div>`;
const HELP = "A change compiles and measures again, on copies of your data. Passes in italics changed nothing here.";
const HELP_WITHOUT_KERNEL = "This is an exported page, so the options cannot be changed.";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function download({ name, text }) {
  const href = URL.createObjectURL(new Blob([text]));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

class Explorer {
  constructor(model, root) {
    Object.assign(this, { model, root, canvases: [], waiting: 0, query: "" });
    root.innerHTML = FRAME;
    root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take the arrow keys and letters
    this.panel = this.find(".jl-panel");
    this.selection = new Selection(root, this.find(".jl-selection"));
    this.buildTabs();
    root.addEventListener("click", (event) => this.click(event));
    root.addEventListener("keydown", (event) => this.key(event));
    this.panel.addEventListener("dblclick", (event) => this.fold(event.target));
    this.panel.addEventListener("input", (event) => this.input(event.target));
    this.find(".jl-flags").addEventListener("click", () => this.copyFlags());
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  request(message) {
    this.waiting += 1;
    this.model.send(message);
    this.showBusy();
  }

  answered(message) {
    if (!message.done) return download(message);
    this.waiting = Math.max(this.waiting - 1, 0);
    this.showOptions();
    this.showBusy();
  }

  navigate(tab, changes = {}) {
    this.view = { tab: tab ?? this.view.tab, choices: { ...this.view.choices, ...changes } };
    this.request({ view: this.view });
    this.showTab();
  }

  /** While clicks are on their way to the kernel, its idea of the view is older than ours. */
  followView() {
    if (!this.waiting) this.view = { tab: this.model.get("tab"), choices: this.model.get("choices") };
    this.showTab();
  }

  buildOptions() {
    const isLive = !this.model.isExported;
    const usual = isLive ? HELP : HELP_WITHOUT_KERNEL;
    // Every other piece is between backticks.
    const explain = (text) =>
      this.find(".jl-help").replaceChildren(...text.split("`").map((piece, at) => (at % 2 ? make("code", {}, piece) : piece)));
    explain(usual);
    this.root.querySelectorAll(".jl-options").forEach((group) => group.replaceChildren());
    for (const { name, help, is_pass: isPass, menu } of this.model.get("controls")) {
      const control = menu
        ? make("select", { name }, ...menu.map(([value, text]) => make("option", { value: JSON.stringify(value) }, text)))
        : make("input", { type: "checkbox", name });
      const label = make("label", { title: help.replaceAll("`", "") }, ...(menu ? [name, control] : [control, name]));
      Object.assign(control, { disabled: !isLive, ariaLabel: name, ariaDescription: label.title });
      control.addEventListener("change", () =>
        this.request({ options: { [name]: menu ? JSON.parse(control.value) : control.checked } }),
      );
      for (const type of ["mouseenter", "focusin"]) label.addEventListener(type, () => explain(help));
      for (const type of ["mouseleave", "focusout"]) label.addEventListener(type, () => explain(usual));
      this.find(isPass ? ".jl-pass-options" : ".jl-other-options").append(label);
    }
    this.showOptions();
  }

  buildTabs() {
    for (const [name, title] of Object.entries(TABS)) {
      const tab = make("button", { type: "button", name, role: "tab" }, title);
      tab.addEventListener("click", () => this.navigate(name));
      this.find(".jl-tabs").append(tab);
    }
    const menu = this.find(".jl-export");
    menu.hidden = Boolean(this.model.isExported);
    menu.addEventListener("focusout", ({ relatedTarget }) => (menu.open &&= menu.contains(relatedTarget)));
    menu.addEventListener("mousedown", (event) => event.preventDefault()); // Safari would not focus the button
    for (const [kind, title] of Object.entries(EXPORTS)) {
      const item = make("button", { type: "button" }, title);
      item.addEventListener("click", () => {
        menu.open = false;
        this.request({ export: kind });
      });
      menu.lastChild.append(item);
    }
  }

  async copyFlags() {
    const [code, note] = this.find(".jl-flags").children;
    try {
      await navigator.clipboard.writeText(this.model.get("flags"));
      note.textContent = "Copied";
      setTimeout(() => this.showOptions(), 1200);
    } catch {
      getSelection().selectAllChildren(code); // pages served over plain HTTP have no clipboard
    }
  }

  key(event) {
    const { target, key } = event;
    const way = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
    const canvas = this.canvases.find(({ element }) => element === target);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "Escape") {
      this.find(".jl-export").open = false;
      this.selection.pick(null);
    } else if (way && target.matches("[role=tab], button[data-choice]")) {
      const next = way > 0 ? target.nextElementSibling : target.previousElementSibling;
      next?.focus();
      next?.click();
    } else if (target.matches("[data-walk]") && (key === "ArrowUp" || key === "ArrowDown")) {
      const row = this.selection.walk(target, way);
      if (!row) return; // then the key scrolls
      row.scrollIntoView({ block: "nearest" });
      this.followRegion(row);
    } else if (canvas && "np".includes(key.toLowerCase())) {
      const node = this.selection.walk(target, key.toLowerCase() === "n" ? 1 : -1);
      if (node) canvas.reveal(node);
    } else if (key === "Enter" && canvas) {
      this.fold(this.selection.cursor);
    } else if (key === "Enter" && target.type === "search") {
      this.canvases.forEach((each) => each.search(this.query, true));
    } else if ((key === "Enter" || key === " ") && target.matches("[role=button]")) {
      target.click();
    } else {
      return;
    }
    event.preventDefault();
  }

  click({ target }) {
    const button = target.closest("button");
    if (!target.closest(".jl-export")) this.find(".jl-export").open = false;
    if (button?.dataset.choice) {
      this.navigate(null, { [button.dataset.choice]: button.dataset.value });
    } else if (button?.dataset.action) {
      this.request({ action: button.dataset.action });
    } else if (button?.dataset.zoom) {
      const factor = Number(button.dataset.zoom);
      this.canvases.forEach((canvas) => (factor ? canvas.zoom(factor) : canvas.fit()));
    } else if (!target.closest("select") && !this.canvases.some((c) => c.wasDragged && c.element.contains(target))) {
      const linked = target.closest(LINKED);
      if (linked || target.closest(".jl-canvas")) this.selection.toggle(linked);
      if (target.closest(".jl-divergence")) this.selection.reveal(this.canvases);
      this.followRegion(linked);
    }
  }

  /** The other tabs show one region at a time, so they have to show that of the picked line. */
  followRegion(row) {
    const [region] = classesWith(row, "region-");
    if (region) this.view.choices = { ...this.view.choices, region: region.slice("region-".length), groups: [] };
  }

  fold(target) {
    const [group] = classesWith(target?.closest("[class*=' group-']"), "group-");
    if (!group || this.model.isExported) return;
    this.folded = { side: target.closest(".jl-pane").dataset.side, group };
    const name = `${this.folded.side}:${group.slice("group-".length)}`;
    const groups = new Set(this.view.choices.groups ?? []);
    if (!groups.delete(name)) groups.add(name);
    this.navigate(null, { groups: [...groups] });
  }

  input(target) {
    const { choice, pin, file } = target.dataset;
    if (choice) return this.navigate(null, { [choice]: target.value, groups: [] });
    if (pin) return this.request({ pin: [file, Number(pin), target.value] });
    this.query = target.value.trim().toLowerCase();
    this.canvases.forEach((canvas) => canvas.search(this.query));
  }

  /** The panel is replaced whole, so focus, scrolling, zoom and search have to be carried over. */
  showPanel() {
    const focusable = () => [...this.panel.querySelectorAll("button, select, input, [tabindex]")];
    const identify = (element) => element.tagName + JSON.stringify({ ...element.dataset }) + element.closest(".jl-pane")?.dataset.side;
    const focused = this.panel.contains(document.activeElement) && identify(document.activeElement);
    const view = JSON.stringify(this.view);
    const scrolled = view === this.shownView && [...this.panel.querySelectorAll("[data-walk]")].map((list) => list.scrollTop);
    const old = this.canvases;
    const resize = () => requestAnimationFrame(() => this.fitCanvases()); // it changes the height that is observed
    this.shownView = view;
    this.release();
    this.panel.innerHTML = this.model.get("panel");
    this.canvases = [...this.panel.querySelectorAll(".jl-canvas")].map((element) => new Canvas(element, resize));
    this.fitCanvases();
    this.selection.show();
    this.selection.reveal(this.canvases);
    this.showChange();
    this.canvases.forEach((canvas, at) => canvas.takeOver(old[at]));
    if (scrolled) this.panel.querySelectorAll("[data-walk]").forEach((list, at) => (list.scrollTop = scrolled[at] ?? 0));
    const search = this.panel.querySelector("[type=search]");
    if (search && this.query) this.input(Object.assign(search, { value: this.query }));
    focusable().find((element) => identify(element) === focused)?.focus({ preventScroll: true });
  }

  /** A tall graph opens at what the user has just unfolded, or else at the first change of a diff. */
  showChange() {
    for (const canvas of this.canvases) {
      const group = canvas.element.closest(`[data-side="${this.folded?.side}"]`) && canvas.svg.querySelector(`.${this.folded.group}`);
      const node = group ?? (this.selection.lines.length ? null : canvas.svg.querySelector(".removed, .added, .changed"));
      if (node) canvas.reveal(node.querySelector("text") ?? node);
    }
    this.folded = null;
  }

  fitCanvases() {
    const widest = Math.max(...this.canvases.map((canvas) => canvas.width));
    const isTooWide = this.canvases.length > 1 && widest * 0.85 * SMALLEST_READABLE > this.panel.clientWidth / 2;
    this.find(".jl-panes")?.classList.toggle("jl-stacked", isTooWide);
    const needed = Math.max(...this.canvases.map((canvas) => canvas.neededHeight()), 0);
    this.panel.style.setProperty("--jl-needed", `${needed + 24}px`);
    this.canvases.filter((canvas) => canvas.isUntouched).forEach((canvas) => canvas.fit(SMALLEST_READABLE));
  }

  showTab() {
    for (const tab of this.find(".jl-tabs").children) {
      const isOpen = tab.name === this.view.tab;
      tab.setAttribute("aria-selected", isOpen);
      tab.tabIndex = isOpen ? 0 : -1;
    }
  }

  showOptions() {
    const [code, note] = this.find(".jl-flags").children;
    [code.textContent, note.textContent] = [this.model.get("flags"), "Copy"];
    if (this.waiting) return; // boxes that were clicked since would flip back for a moment
    for (const control of this.root.querySelectorAll(".jl-options :is(input, select)")) {
      const value = this.model.get("options")[control.name];
      control.parentElement.classList.toggle("jl-unused", this.model.get("unused").includes(control.name));
      Object.assign(control, control.type === "checkbox" ? { checked: value } : { value: JSON.stringify(value) });
    }
    // A pin that failed changes nothing in the panel, so its menu has to be put back here.
    for (const menu of this.panel.querySelectorAll("[data-pin]")) menu.value = menu.querySelector("[selected]")?.value ?? "";
  }

  showVerdict() {
    this.find(".jl-verdict").innerHTML = this.model.get("verdict");
    this.selection.show();
  }

  showBusy() {
    const { text, span, seconds, cancel } = this.model.get("busy") ?? {};
    const [progress, bar] = [this.find(".jl-progress"), this.find(".jl-progress div")];
    const isBusy = Boolean(text || this.waiting);
    const limit = seconds >= 1 ? ` (at most ${Math.round(seconds)} s)` : "";
    this.find(".jl-status").textContent = text ? `${text}${limit}…` : isBusy ? "Waiting for the kernel…" : "";
    this.find(".jl-cancel").hidden = !cancel;
    this.root.setAttribute("aria-busy", isBusy);
    progress.hidden = !isBusy;
    if (this.shownStep === (this.shownStep = isBusy && `${span ? text : ""} ${span}`)) return;
    bar.getAnimations().forEach((animation) => animation.cancel());
    if (span) {
      const widths = (seconds >= 1 ? span : [span[0], span[0]]).map((share) => `${Math.max(100 * share, 2)}%`);
      bar.animate({ width: widths }, { duration: 1000 * seconds, fill: "forwards" });
    } else if (isBusy) {
      bar.animate({ width: ["25%", "25%"], marginLeft: ["-25%", "100%"] }, { duration: 1100, iterations: Infinity });
    }
  }

  showError() {
    const [first, details = ""] = this.model.get("error").split("\0");
    this.find(".jl-error").hidden = !first;
    this.find(".jl-error summary").textContent = first.trim();
    this.find(".jl-error pre").textContent = details.trim();
  }

  release() {
    this.canvases.forEach((canvas) => canvas.observer.disconnect());
  }
}

function render({ model, el }) {
  const explorer = new Explorer(model, el.appendChild(make("div", { className: "jitlens" })));
  const views = {
    controls: explorer.buildOptions,
    tab: explorer.followView,
    choices: explorer.followView,
    verdict: explorer.showVerdict,
    options: explorer.showOptions,
    unused: explorer.showOptions,
    flags: explorer.showOptions,
    panel: explorer.showPanel,
    busy: explorer.showBusy,
    error: explorer.showError,
  };
  for (const [name, show] of Object.entries(views)) {
    model.on(`change:${name}`, () => show.call(explorer));
    show.call(explorer);
  }
  model.on("msg:custom", (message) => explorer.answered(message));
  if (!model.isExported) model.send({ devices: true });
  return () => explorer.release();
}
