// Ties the tree, the map, the search and the card together. Bokeh draws, pans and zooms.
// explorer.py makes the data. Users' text is only ever set as text; the cards come escaped.
(async () => {
  "use strict";
  const FADED = "#e1e4e9";
  const UNKNOWN = "#b4bac4";
  const HINT = "Point at a sample to see it, and click for its cluster. Drag to move, and scroll to zoom.";
  const MOST_NAMES = 120;
  const MOST_RESULTS = 50;
  const REACH_PIXELS = 12;
  const MOST_DOTS = 10000; // Bokeh takes about a second for 100,000
  const byId = (id) => document.getElementById(id);

  const binary = atob(byId("data").textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { figure, nodes, points, colourings } = await new Response(unzipped).json();

  await Bokeh.embed.embed_item(figure, "plot");
  const model = (name) => Bokeh.documents[0].get_model_by_name(name);
  const { x_range: xRange, y_range: yRange } = model("map");
  const map = byId("map");
  const tip = byId("tip");
  const everyPoint = points.id.map((_, point) => point);
  const largestFirst = nodes.map((_, at) => at).sort((a, b) => nodes[b].size - nodes[a].size);
  let highlighted = null; // the points of a cluster or of a search
  let searchable = null;
  let paintedSquare = 0;

  const level = () => Number(byId("level").value);
  const colouring = () => colourings[byId("colour").selectedIndex - 1];

  function element(tag, text, color) {
    const made = Object.assign(document.createElement(tag), { textContent: text });
    if (color) made.prepend(Object.assign(document.createElement("i"), { style: `background:${color}` }));
    return made;
  }

  function nodeOf(point, atLevel = level()) {
    let at = points.leaf[point];
    while (nodes[at].level > atLevel) at = nodes[at].parent;
    return at;
  }

  // Drawing

  function colourOf(point, by) {
    return by ? (by.colors[by.codes[point]] ?? UNKNOWN) : nodes[nodeOf(point)].color;
  }

  // The side, in the map's units, of a square of about one pixel. Zooming changes it in steps.
  const square = () => 2 ** Math.round(Math.log2(scale()));

  // Most of very many dots lie under others, so only one in each such square is drawn.
  function uncovered(some) {
    if (some.length <= MOST_DOTS) return some;
    const side = square();
    const across = Math.floor(points.extent[0][1] / side) + 1;
    const taken = new Set();
    return some.filter((point) => {
      const place = Math.floor(points.y[point] / side) * across + Math.floor(points.x[point] / side);
      return !taken.has(place) && taken.add(place);
    });
  }

  function paint() {
    const by = colouring();
    const columns = (some, color) => ({
      x: some.map((point) => points.x[point]),
      y: some.map((point) => points.y[point]),
      color: some.map(color),
    });
    const own = (point) => colourOf(point, by);
    model("samples").data = columns(uncovered(everyPoint), highlighted ? () => FADED : own);
    model("highlighted").data = columns(uncovered(highlighted ?? []), own);
    paintedSquare = square();
    byId("legend").replaceChildren(...(by?.legend ?? [[HINT]]).map(([text, color]) => element("span", text, color)));
    placeNames();
  }

  function pixels(x, y, width, height) {
    return [
      ((x - xRange.start) / (xRange.end - xRange.start)) * width,
      ((yRange.end - y) / (yRange.end - yRange.start)) * height,
    ];
  }

  // The largest clusters in view are named first, and a name that would cover another waits.
  function placeNames() {
    const { clientWidth: width, clientHeight: height } = map;
    const shown = highlighted && new Set(highlighted.map((point) => nodeOf(point)));
    const atLevel = byId("named").checked ? level() : -1;
    const placed = [];
    for (const at of largestFirst) {
      const node = nodes[at];
      if (node.level !== atLevel || node.x === null || (shown && !shown.has(at))) continue;
      const [x, top] = pixels(node.x, node.y, width, height);
      if (x < 0 || x > width || top < 14 || top > height) continue;
      const half = 3.7 * node.short.length + 8;
      const left = Math.min(Math.max(x, half), width - half);
      const covers = (other) => Math.abs(other.left - left) < other.half + half && Math.abs(other.top - top) < 20;
      if (!placed.some(covers)) placed.push({ left, top, half, text: node.short });
      if (placed.length === MOST_NAMES) break;
    }
    const name = ({ left, top, text }) => Object.assign(element("span", text), { style: `left:${left}px;top:${top}px` });
    byId("names").replaceChildren(...placed.map(name));
  }

  // Moving

  function lookAt(x, y, unitsPerPixel) {
    if (!map.clientWidth || !map.clientHeight) return;
    const across = (unitsPerPixel * map.clientWidth) / 2;
    const up = (unitsPerPixel * map.clientHeight) / 2;
    xRange.setv({ start: x - across, end: x + across });
    yRange.setv({ start: y - up, end: y + up });
  }

  function showAll() {
    const [[left, right], [bottom, top]] = points.extent;
    const scale = Math.max((right - left) / map.clientWidth, (top - bottom) / map.clientHeight);
    lookAt((left + right) / 2, (bottom + top) / 2, 1.08 * scale);
  }

  const scale = () => (xRange.end - xRange.start) / map.clientWidth;

  function move(across, up, zoom) {
    const x = (xRange.start + xRange.end) / 2 + 80 * across * scale();
    const y = (yRange.start + yRange.end) / 2 + 80 * up * scale();
    lookAt(x, y, zoom * scale());
  }

  function bringIntoView(x, y) {
    const isSeen = x > xRange.start && x < xRange.end && y > yRange.start && y < yRange.end;
    if (x !== null && !isSeen) lookAt(x, y, scale());
  }

  const KEYS = {
    ArrowLeft: () => move(-1, 0, 1),
    ArrowRight: () => move(1, 0, 1),
    ArrowUp: () => move(0, 1, 1),
    ArrowDown: () => move(0, -1, 1),
    "+": () => move(0, 0, 2 / 3),
    "=": () => move(0, 0, 2 / 3),
    "-": () => move(0, 0, 3 / 2),
    0: () => (showAll(), clear()),
  };

  // Choosing

  function choose(at) {
    const node = nodes[at];
    byId("level").value = node.level;
    byId("card").innerHTML = node.card;
    byId("card").scrollTop = 0;
    byId("tree").querySelector("[aria-current]")?.removeAttribute("aria-current");
    const line = byId("tree").querySelector(`[data-node="${at}"]`);
    line.setAttribute("aria-current", "true");
    for (let up = node.parent; up >= 0; up = nodes[up].parent) {
      byId("tree").querySelector(`[data-node="${up}"]`).parentElement.open = true;
    }
    const side = byId("side");
    const offset = line.getBoundingClientRect().top - side.getBoundingClientRect().top;
    if (!byId("tree").hidden && (offset < 0 || offset > side.clientHeight - 20)) side.scrollTop += offset - 60;
    highlighted = everyPoint.filter((point) => nodeOf(point, node.level) === at);
    bringIntoView(node.x, node.y);
    paint();
  }

  function choosePoint(point) {
    choose(nodeOf(point));
    bringIntoView(points.x[point], points.y[point]);
    showTip(point);
  }

  function clear() {
    byId("search").value = "";
    byId("tree").querySelector("[aria-current]")?.removeAttribute("aria-current");
    search();
  }

  function search() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (text) => words.every((word) => text.includes(word));
    byId("tree").hidden = words.length > 0;
    byId("results").hidden = !words.length;
    byId("status").textContent = "";
    highlighted = null;
    tip.hidden = true;
    if (words.length) {
      searchable ??= everyPoint.map((point) => `${points.id[point]}\n${points.text?.[point] ?? ""}`.toLowerCase());
      const samples = everyPoint.filter((point) => matches(searchable[point]));
      const named = largestFirst.filter((at) => nodes[at].level === level() && matches(nodes[at].words));
      const button = (text, color, onclick) => Object.assign(element("button", text, color), { onclick, title: text });
      const describe = (point) => [points.id[point], points.text?.[point]].filter(Boolean).join(": ");
      byId("results").replaceChildren(
        ...named.slice(0, MOST_RESULTS).map((at) => button(nodes[at].label, nodes[at].color, () => choose(at))),
        ...samples.slice(0, MOST_RESULTS).map((point) => button(describe(point), null, () => choosePoint(point))),
      );
      byId("status").textContent = `Clusters found: ${named.length}. Samples found: ${samples.length.toLocaleString("en")}.`;
      const isNamed = new Set(named);
      highlighted = samples.length ? samples : everyPoint.filter((point) => isNamed.has(nodeOf(point)));
    }
    paint();
  }

  // Pointing

  function pointAt(event) {
    const box = map.getBoundingClientRect();
    const x = xRange.start + ((event.clientX - box.left) / box.width) * (xRange.end - xRange.start);
    const y = yRange.end - ((event.clientY - box.top) / box.height) * (yRange.end - yRange.start);
    let nearest = -1;
    let least = (REACH_PIXELS * scale()) ** 2;
    for (const point of everyPoint) {
      const distance = (points.x[point] - x) ** 2 + (points.y[point] - y) ** 2;
      if (distance < least) [nearest, least] = [point, distance];
    }
    return nearest;
  }

  function showTip(point) {
    tip.hidden = point < 0;
    if (point < 0) return;
    const by = colouring();
    const value = by && `${by.name}: ${by.labels[by.codes[point]] ?? "no value"}`;
    const lines = [points.id[point], points.text?.[point], `in ${nodes[nodeOf(point)].label}`, value];
    tip.textContent = lines.filter(Boolean).join("\n");
    const { clientWidth: width, clientHeight: height } = map;
    const [x, y] = pixels(points.x[point], points.y[point], width, height);
    const side = x < width / 2 ? `left:${x + 8}px` : `right:${width - x + 8}px`;
    const edge = y < height / 2 ? `top:${y + 8}px` : `bottom:${height - y + 8}px`;
    tip.style = `${side};${edge}`;
  }

  let pressed = null;
  map.addEventListener("pointerdown", (event) => (pressed = event), true);
  map.addEventListener("pointermove", (event) => showTip(event.buttons ? -1 : pointAt(event)), true);
  map.addEventListener("pointerleave", () => showTip(-1));
  map.addEventListener("click", (event) => {
    const isDrag = pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > 4;
    if (isDrag) return;
    const point = pointAt(event);
    if (point < 0) clear();
    else choosePoint(point);
  }, true);
  map.onkeydown = (event) => {
    if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  };
  for (const button of byId("tools").querySelectorAll("button")) button.onclick = KEYS[button.dataset.key];
  byId("explorer").onkeydown = (event) => {
    if (event.key === "Escape") clear();
  };
  byId("tree").onclick = (event) => {
    const line = event.target.closest("[data-node]");
    if (line) choose(Number(line.dataset.node));
  };
  byId("search").oninput = search;
  byId("level").onchange = search;
  byId("colour").onchange = paint;
  byId("named").onchange = placeNames;
  byId("colour").append(...colourings.map((each) => element("option", each.name)));

  let frame = 0;
  for (const range of [xRange, yRange]) {
    range.change.connect(() => {
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => (square() === paintedSquare ? placeNames() : paint()));
    });
  }

  // A resized map keeps what it shows from left to right, and is never stretched.
  let shape = map.clientWidth / map.clientHeight;
  new ResizeObserver(() => {
    if (shape !== map.clientWidth / map.clientHeight) move(0, 0, 1);
    shape = map.clientWidth / map.clientHeight;
  }).observe(map);

  showAll();
  paint();
  byId("card").innerHTML = nodes[largestFirst.find((at) => nodes[at].level === level())].card;
  byId("explorer").removeAttribute("aria-busy");
})();
