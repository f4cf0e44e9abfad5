// Three views of one cloud that turn together. Users' text enters the page as textContent only.
(() => {
  const { sets, clouds } = JSON.parse(document.getElementById("viewer-data").textContent);
  const find = (id) => document.getElementById(id);
  const STOPS = [[135, 148, 163], [232, 161, 58], [200, 69, 44], [91, 20, 8]];
  const camera = { turn: 0.6, tilt: 0.4, zoom: 1 };
  let views = [];

  function decode(index) {
    const [text, scale] = clouds[index];
    const values = new Int16Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
    return Array.from({ length: values.length / 3 }, (_, i) =>
      Array.from(values.subarray(3 * i, 3 * i + 3), (value) => value * scale));
  }

  function colour(share) {
    const place = share * (STOPS.length - 1), low = Math.min(Math.floor(place), STOPS.length - 2);
    return `rgb(${STOPS[low].map((value, i) => value + (place - low) * (STOPS[low + 1][i] - value))})`;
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
        pen.arc(half + unit * across, half - unit * up, Math.max(3.6 - 1.1 * depth, 1), 0, 7);
        pen.fill();
      }
    }
  }

  function write(element, text, label) {
    element.textContent = text ?? "";
    element.className = label === undefined || text === label ? "" : "wrong";
  }

  function show() {
    const example = sets[find("set").value].examples[find("example").value];
    const clean = decode(example.clean), attacked = decode(example.attacked);
    const moved = attacked.map((point, i) =>
      example.paired ? Math.hypot(...point.map((value, axis) => value - clean[i][axis])) : 0);
    const most = Math.max(...moved, 1e-3), plain = (points) => points.map(() => colour(0));
    views = [
      { canvas: find("clean"), points: clean, colours: plain(clean) },
      { canvas: find("attacked"), points: attacked, colours: moved.map((d) => colour(d / most)) },
    ];
    find("rebuilt").parentElement.hidden = example.rebuilt === null;
    if (example.rebuilt !== null) {
      const points = decode(example.rebuilt);
      views.push({ canvas: find("rebuilt"), points, colours: plain(points) });
    }
    find("most").textContent = most.toFixed(3);
    write(find("clean-class"), example.verdicts[0][1], example.label);
    write(find("attacked-class"), example.verdicts[0][2], example.label);
    write(find("rebuilt-class"), example.rebuiltClass, example.label);
    find("verdicts").replaceChildren();
    for (const verdict of example.verdicts) {
      const row = find("verdicts").insertRow();
      verdict.forEach((text, i) => write(row.insertCell(), text, i ? example.label : undefined));
    }
    draw();
  }

  function offer(select, items) {
    const chosen = Math.min(select.value || 0, items.length - 1);
    select.replaceChildren(...items.map((item, i) => new Option(item.title, i)));
    select.value = chosen;
  }

  find("set").onchange = () => { offer(find("example"), sets[find("set").value].examples); show(); };
  find("example").onchange = show;
  find("zoom").oninput = (event) => { camera.zoom = event.target.value; draw(); };
  for (const canvas of document.querySelectorAll("canvas")) {
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      camera.turn -= event.movementX / 100;
      camera.tilt = Math.max(-1.57, Math.min(1.57, camera.tilt + event.movementY / 100));
      draw();
    };
  }
  offer(find("set"), sets);
  find("set").onchange();
})();
