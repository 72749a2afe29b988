// Draws two examples' hits by their scores, with the first Pareto fronts.

import { openDetails } from "./details.js";
import { $, svg } from "./dom.js";
import { state, update, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [22, 290, 10, 238];
const FRONTS = 3;
const REACH = 12;
const plot = $("#plot");
const peek = $("#peek");
const ring = svg("circle", { class: "ring", r: 7, visibility: "hidden" });
let drawn = [];

const x = ({ b }) => LEFT + b * (RIGHT - LEFT);
const y = ({ a }) => BOTTOM - a * (BOTTOM - TOP);

function frontLine(points, front) {
  const members = points.filter(({ hit }) => hit.front === front).sort((one, other) => one.b - other.b || other.a - one.a);
  const corners = members.map((point) => `${x(point)},${y(point)}`).join(" ");
  return svg("polyline", { class: "front", opacity: 1 / front ** 1.2, points: corners });
}

/** `shown` holds the ids that are in the grid. */
export function drawPlot(points, shown, balance) {
  drawn = points;
  const longer = Math.max(balance, 1 - balance);
  const aim = { a: (1 - balance) / longer, b: balance / longer };
  const dots = (inGrid, attributes) =>
    points
      .filter(({ hit }) => shown.has(hit.id) === inGrid)
      .map((point) => svg("circle", { cx: x(point), cy: y(point), ...attributes }));
  plot.replaceChildren(
    svg("path", { class: "axes", d: `M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}` }),
    svg("text", { x: RIGHT, y: BOTTOM + 16 }, "more like B →"),
    svg("text", { transform: `translate(${LEFT - 8} ${TOP}) rotate(-90)` }, "more like A →"),
    svg("g", { class: "others" }, dots(false, { r: 1.6 })),
    svg("line", { class: "aim", x1: LEFT, y1: BOTTOM, x2: x(aim), y2: y(aim) }),
    ...Array.from({ length: FRONTS }, (_, place) => frontLine(points, place + 1)),
    svg("g", { class: "shown" }, dots(true, { r: 3.4 })),
    ring,
  );
}

function nearest(event) {
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
  const distance = (point) => Math.hypot(x(point) - at.x, y(point) - at.y);
  return drawn.filter((point) => distance(point) < REACH).sort((one, other) => distance(one) - distance(other))[0]?.hit;
}

plot.onpointermove = (event) => update({ pointed: nearest(event)?.id ?? null });
plot.onpointerleave = () => update({ pointed: null });
plot.onclick = (event) => nearest(event) && openDetails(nearest(event), { explain: true });

watch(["pointed"], () => {
  const point = drawn.find(({ hit }) => hit.id === state.pointed);
  ring.setAttribute("visibility", point ? "visible" : "hidden");
  peek.hidden = !point || !plot.matches(":hover");
  if (!point) return;
  ring.setAttribute("transform", `translate(${x(point)} ${y(point)})`);
  peek.classList.toggle("above", point.a + point.b < 1);
  if (!peek.hidden) peek.replaceChildren(thumbnail(point.hit.id));
});
