// In an exported page, this stands in for the kernel: it answers with panels that were drawn beforehand.

const { state, panels, pieces } = JSON.parse(document.getElementById("explorer").textContent);
const listeners = {};

/** The first of a tab's panels that has the most of the choices. The region counts for more than all others. */
function panelFor({ tab, choices }) {
  const score = (panel) =>
    Object.entries(panel.choices).reduce((sum, [name, value]) => sum + (choices[name] === value) * (name === "region" ? 9 : 1), 0);
  const found = panels.filter((panel) => panel.tab === tab).reduce((best, panel) => (score(panel) > score(best) ? panel : best));
  return found.html.map((at) => pieces[at]).join("");
}

Object.assign(state, { panel: panelFor(state), error: "" });
render({
  el: document.body,
  model: {
    isExported: true,
    get: (name) => state[name],
    on: (event, listener) => (listeners[event] = listener),
    send({ view }) {
      state.panel = panelFor(view);
      listeners["change:panel"]();
      listeners["msg:custom"]({ done: true });
    },
  },
});
