// The facts as products, pairs, larger combinations and changes.

const facts = JSON.parse(byId("facts").textContent);
const hasValues = facts.value_column !== null;
const hasCustomers = facts.spread_column !== null;

const labelUses = new Map();
for (const label of facts.labels) labelUses.set(label, (labelUses.get(label) ?? 0) + 1);

const products = facts.items.map((item, number) => {
  const label = facts.labels[number];
  const needsCode = Boolean(label) && labelUses.get(label) > 1;
  return { number, item, title: label || item, needsCode, name: needsCode ? `${label} (${item})` : label || item };
});
const productsByItem = new Map(products.map(product => [product.item, product]));

// Of n baskets, x hold the left side, y the right side and z both.
class Finding {
  constructor(left, right, n, x, y, z, customers, price) {
    Object.assign(this, { left, right, n, x, y, z, customers, price });
  }
  get share() {
    return this.z / this.x;
  }
  get lift() {
    return (this.n * this.z) / (this.x * this.y);
  }
  get extra() {
    return (this.n * this.z - this.x * this.y) / this.n;
  }
  get worth() {
    return this.extra * this.price;
  }
  reversed() {
    return new Finding(this.right, this.left, this.n, this.y, this.x, this.z, this.customers, this.price);
  }
}

const holdsAny = (row, wanted) => row.left.some(one => wanted.has(one)) || row.right.some(one => wanted.has(one));

// One segment, or the whole of a model without segments.
class Shop {
  static #opened = new Map();

  static of(segment) {
    if (!Shop.#opened.has(segment)) Shop.#opened.set(segment, new Shop(segment));
    return Shop.#opened.get(segment);
  }

  #sorted = new Map();

  constructor(segment) {
    const side = numbers => numbers.map(number => products[number]);
    Object.assign(this, { name: segment.name, baskets: segment.baskets, line: segment.line, totals: segment.totals });
    this.stock = new Map(segment.items.map(([number, count, value]) => [products[number], { count, value }]));
    this.leftOut = segment.left_out; // By kind, then by product number.
    this.pairs = segment.findings.pairs.map(([a, b, z, customers]) => {
      const [x, y] = side([a, b]).map(product => this.count(product));
      const pair = new Finding(side([a]), side([b]), this.baskets, x, y, z, customers, this.#price(side([a, b])));
      return x <= y ? pair : pair.reversed(); // The rarer product says more about the other.
    });
    this.larger = segment.findings.larger.map(
      ([left, right, x, y, z, customers]) =>
        new Finding(side(left), side(right), this.baskets, x, y, z, customers, this.#price(side(right))),
    );
    this.changes = segment.findings.changes.map(change => ({
      ...change,
      left: side(change.left),
      right: side(change.right),
    }));
  }

  count(product) {
    return this.stock.get(product)?.count ?? 0;
  }

  #price(side) {
    return side.reduce((sum, product) => sum + (this.stock.get(product).value ?? 0) / this.count(product), 0);
  }

  // The pairs or the larger combinations, the highest `measure` first.
  sorted(kind, measure) {
    const key = `${kind} ${measure}`;
    if (!this.#sorted.has(key)) this.#sorted.set(key, sortedBy(this[kind], measure));
    return this.#sorted.get(key);
  }
}

function sortedBy(findings, measure) {
  const keyed = findings.map(finding => [finding[measure], finding]);
  return keyed.sort((a, b) => b[0] - a[0] || b[1].z - a[1].z).map(([, finding]) => finding);
}
