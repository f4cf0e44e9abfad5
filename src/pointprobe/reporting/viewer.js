// Views of one cloud that turn together. Users' text enters the page as textContent only.
(() => {
  const find = (id) => document.getElementById(id);
  const data = JSON.parse(find("viewer-data").textContent), { sets, clouds } = data;
  const STOPS = [[135, 148, 163], [226, 170, 48], [222, 64, 38], [176, 58, 214]];
  const MARKS = { fooled: "✗", held: "✓", spoilt: "–" };
  const RIGHT = ["right", "#8794a3"], WRONG = ["wrong", "#de4026"], UNSCORED = ["not scored", "#c3c9d1"];
  const START = { turn: 0.6, tilt: 0.4, zoom: 1 }, LEAST_ZOOM = 0.5, MOST_ZOOM = 4;
  const figures = [...find("views").children], camera = { ...START };
  let views = [], place = [0, 0];

  const bytes = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const within = (value, low, high) => Math.max(low, Math.min(high, value));

  function decode(index) {
    const [text, scale] = clouds[index], values = new Int16Array(bytes(text).buffer);
    return Array.from({ length: values.length / 3 }, (_, i) =>
      Array.from(values.subarray(3 * i, 3 * i + 3), (value) => value * scale));
  }

  function colour(share) {
    const at = share * (STOPS.length - 1), low = Math.min(Math.floor(at), STOPS.length - 2);
    return `rgb(${STOPS[low].map((value, i) => value + (at - low) * (STOPS[low + 1][i] - value))})`;
  }

  // A segmenter's points, by their class or by whether that is the label. The key lists the colours.
  function paint(example) {
    const mode = find("paint").value, key = new Map();
    const classes = example.views.map((view) => new Int16Array(bytes(view.classes).buffer));
    const entry = (own, n) => {
      if (mode === "class") return data.classes[own] ?? UNSCORED;
      return classes[0][n] < 0 ? UNSCORED : own === classes[0][n] ? RIGHT : WRONG;
    };
    if (mode !== "move") views.forEach((view, i) => {
      const entries = Array.from(classes[i], entry);
      view.colours = entries.map(([name, fill]) => key.set(name, fill) && fill);
    });
    find("moves").style.display = mode === "move" ? "" : "none";
    find("key").replaceChildren(...[...key].sort().map(([name, fill]) => {
      const item = document.createElement("span"), dot = document.createElement("span");
      dot.textContent = "● ";
      dot.style.color = fill;
      item.append(dot, name);
      return item;
    }));
  }

  function draw() {
    const { sin, cos } = Math, { turn, tilt, zoom } = camera;
    for (const { canvas, points, colours } of views) {
      const pen = canvas.getContext("2d"), half = canvas.width / 2, unit = 0.88 * half * zoom;
      pen.clearRect(0, 0, canvas.width, canvas.height);
      const dots = points.map(([x, y, z], i) => {
        const away = y * cos(turn) - x * sin(turn);
        return [x * cos(turn) + y * sin(turn), z * cos(tilt) + away * sin(tilt),
          away * cos(tilt) - z * sin(tilt), colours[i]];
      });
      for (const [across, up, depth, fill] of dots.sort((a, b) => b[2] - a[2])) {
        pen.fillStyle = fill;
        pen.beginPath();
        pen.arc(half + unit * across, half - unit * up, Math.max(3.8 - 1.1 * depth, 1), 0, 7);
        pen.fill();
      }
    }
  }

  function move({ turn = 0, tilt = 0, zoom = 1 }) {
    camera.turn += turn;
    camera.tilt = within(camera.tilt + tilt, -Math.PI / 2, Math.PI / 2);
    camera.zoom = find("zoom").value = within(camera.zoom * zoom, LEAST_ZOOM, MOST_ZOOM);
    draw();
  }

  function write(element, text, label) {
    const isWrong = text !== null && label !== undefined && text !== label;
    element.textContent = text ?? "";
    element.className = isWrong ? "wrong" : "";
  }

  function offer(select, titles, chosen) {
    select.replaceChildren(...titles.map((title, i) => new Option(title, i)));
    select.value = chosen;
  }

  // The lists and the pictures are all made from `place`, so they cannot disagree.
  function show(set, index) {
    place = [set, index];
    const { examples } = sets[set], example = examples[index];
    find("set").value = set;
    offer(find("example"), examples.map((e) => `${MARKS[e.outcome]} ${data[e.outcome]}: ${e.title}`), index);
    figures.forEach((figure, i) => { figure.hidden = i >= example.views.length; });
    views = example.views.map((view, i) => {
      const points = decode(view.cloud), shades = bytes(view.shades);
      const canvas = figures[i].querySelector("canvas");
      figures[i].querySelector("span").textContent = view.caption;
      write(figures[i].querySelector("strong"), view.prediction, example.label);
      canvas.ariaLabel = `${view.caption}: ${example.title}`;
      return { canvas, points, colours: points.map((_, n) => colour((shades[n] ?? 0) / 255)) };
    });
    if (data.classes) paint(example);
    find("verdicts").replaceChildren();
    for (const verdict of example.verdicts) {
      const row = find("verdicts").insertRow();
      verdict.forEach((text, i) => write(row.insertCell(), text, i ? example.label : undefined));
    }
    move({});
  }

  function choose(set, index) {
    show(set, index);
    // The address keeps the choice for Back and for a link, without filling the history.
    history.replaceState(null, "", `#cloud-${set}-${index}`);
  }

  function step(by) {
    const all = sets.flatMap((set, i) => set.examples.map((_, n) => [i, n]));
    const now = all.findIndex(([i, n]) => i === place[0] && n === place[1]);
    choose(...all.at((now + by) % all.length));
  }

  function restore() {
    const [set, index] = (location.hash.match(/^#cloud-(\d+)-(\d+)$/) ?? []).slice(1).map(Number);
    show(...(sets[set]?.examples[index] ? [set, index] : place));
  }

  const KEYS = {
    ArrowLeft: () => move({ turn: 0.15 }), ArrowRight: () => move({ turn: -0.15 }),
    ArrowUp: () => move({ tilt: -0.15 }), ArrowDown: () => move({ tilt: 0.15 }),
    "+": () => move({ zoom: 1.2 }), "=": () => move({ zoom: 1.2 }), "-": () => move({ zoom: 1 / 1.2 }),
    0: () => { Object.assign(camera, START); move({}); }, n: () => step(1), p: () => step(-1),
  };

  for (const canvas of find("views").querySelectorAll("canvas")) {
    let last;
    canvas.onpointerdown = (event) => { last = event; canvas.setPointerCapture(event.pointerId); };
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      move({ turn: (last.clientX - event.clientX) / 100, tilt: (event.clientY - last.clientY) / 100 });
      last = event;
    };
    canvas.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
      event.preventDefault();
      KEYS[event.key]();
    };
    canvas.addEventListener("wheel", (event) => {
      const before = camera.zoom;
      move({ zoom: Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.0015)) });
      // At the end of its range, the wheel scrolls the page again.
      if (camera.zoom !== before) event.preventDefault();
    }, { passive: false });
  }
  find("set").onchange = (event) => choose(Number(event.target.value), 0);
  find("example").onchange = (event) => choose(place[0], Number(event.target.value));
  if (data.classes) find("paint").onchange = () => show(...place);
  find("previous").onclick = () => step(-1);
  find("next").onclick = () => step(1);
  find("zoom").oninput = (event) => move({ zoom: event.target.value / camera.zoom });
  Object.assign(find("zoom"), { min: LEAST_ZOOM, max: MOST_ZOOM });
  find("scale").style.background = `linear-gradient(90deg, ${STOPS.map((stop) => `rgb(${stop})`)})`;
  addEventListener("hashchange", restore);
  addEventListener("pageshow", restore);

  place = [Math.max(sets.findIndex((set) => set.examples[0].outcome === "fooled"), 0), 0];
  offer(find("set"), sets.map((set) => set.title), place[0]);
  restore();
})();
