// Draws the page for the choices in its address, and connects the controls.

const NO_SEGMENT = {
  name: null,
  baskets: 0,
  line: 1,
  items: [],
  findings: { pairs: [], larger: [], changes: [] },
  totals: { changes: 0 },
  left_out: { pairs: {}, larger: {} },
};

// `wanted` is the set of products that were looked up, or undefined if none were.
function currentView() {
  const choices = chosen();
  const segment = facts.segments.find(({ name }) => name === choices.segment) ?? facts.segments[0] ?? NO_SEGMENT;
  const shop = Shop.of(segment);
  const isSearch = Boolean(choices.search?.trim());
  const { matches = [], exact } = isSearch ? matchProducts(choices.search, shop) : {};
  const product = isSearch ? exact : productsByItem.get(choices.item);
  const wanted = isSearch || choices.item !== null ? new Set(product ? [product] : matches) : undefined;
  return { choices, shop, matches, product, wanted };
}

function render() {
  const view = currentView();
  const { choices, shop, product } = view;
  const boxes = { search: choices.search ?? product?.title, baskets: choices.baskets, customers: choices.customers };
  for (const [id, text] of Object.entries(boxes)) {
    if (byId(id).value !== (text ?? "")) byId(id).value = text ?? "";
  }
  byId("segment").value = shop.name;
  say("about", aboutShop(shop));
  [drawHighlights, drawLookup, drawFindings, drawChanges].forEach(draw => draw(view));
}

function aboutShop(shop) {
  const { window_start: start, window_end: end, last_success_at: updated } = facts.status;
  return [
    shop.name !== null && `${facts.segment_column} ${shop.name}: `,
    `${counted(shop.baskets, "basket")} and ${counted(shop.stock.size, "product")}`,
    start && end ? `, from ${day(start)} to ${day(end)}` : updated && `, as of ${day(updated)}`,
  ]
    .filter(Boolean)
    .join("");
}

function connectControls() {
  for (const id of ["search", "baskets", "customers"]) {
    byId(id).oninput = () => choose({ [id]: byId(id).value || null, ...(id === "search" && { item: null }) }, id);
  }
  for (const id of ["segment", "show", "sort", "repeats", "moved"])
    byId(id).onchange = () => choose({ [id]: byId(id).value });
  byId("print").onclick = () => print();
  byId("copy-link").onclick = async ({ target }) => {
    const copying = navigator.clipboard?.writeText(location.href) ?? Promise.reject();
    target.textContent = await copying.then(
      () => "Link copied",
      () => "Copy it from the address bar",
    );
    setTimeout(() => (target.textContent = "Copy link"), 3000);
  };
  addEventListener("popstate", () => {
    lastTyped = undefined;
    render();
  });
  for (const name of ["beforeprint", "afterprint"]) {
    addEventListener(name, () => {
      isPrinting = name === "beforeprint";
      render();
    });
  }
}

function describeModel() {
  byId("segment-label").hidden = facts.segments.length < 2;
  byId("segment-title").textContent = facts.segment_column;
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const segments = [...facts.segments].sort((a, b) => byName(a.name, b.name));
  for (const { name, baskets } of segments)
    byId("segment").add(new Option(`${name} (${counted(baskets, "basket")})`, name));
  byId("customers-label").hidden = !hasCustomers;
  byId("value-entry").hidden = !hasValues;
  byId("value-column").textContent = facts.value_column;
  say(
    "customers-entry",
    hasCustomers
      ? `How many different values of ${facts.spread_column} are behind the baskets.`
      : "This page does not count them.",
    "A finding with few baskets and a huge lift is often one customer's habit.",
  );
}

describeModel();
connectControls();
drawHealth();
render();
setTimeout(indexProducts); // After the first paint, and before the first key.
