// A table that sorts by any column and shows its rows a part at a time, and what starts a page.

// `value` gives what a row is sorted by. A column's `slot` lets the page draw its cells.
const column = (title, value, more) => ({title, value, text: (row) => value(row) || "-", ...more});
const number = (title, value, format = count, more) =>
  column(title, value, {text: (row) => format(value(row)), kind: "number", ...more});

const collator = new Intl.Collator("en", {numeric: true});

const DataTable = {
  props: {
    rows: Array,
    columns: Array,
    label: String,
    rowKey: {default: () => (row, index) => index},
    first: {default: 25},
    unsorted: Boolean,
  },
  data: ({first}) => ({most: first, by: null, direction: 1}),
  computed: {
    sorted() {
      const {value} = this.columns.find(({title}) => title === this.by) ?? {};
      if (!value) return this.rows;
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
      const keyed = this.rows.map((row) => [value(row), row]);
      keyed.sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : this.direction * compare(a, b)));
      return keyed.map(([, row]) => row);
    },
    more: ({rows, most}) => Math.min(rows.length - most, Math.max(most, 25)),
  },
  methods: {
    // The largest figures come first, then the smallest, and then the rows as they were.
    sort({title, kind}) {
      const start = kind === "number" ? -1 : 1;
      if (this.by !== title) [this.by, this.direction] = [title, start];
      else if (this.direction === start) this.direction = -start;
      else this.by = null;
    },
    order({title}) {
      return this.by === title ? (this.direction > 0 ? "ascending" : "descending") : null;
    },
  },
  // A browser takes the focus from a row that is moved.
  beforeUpdate() {
    this.focused = document.activeElement;
  },
  updated() {
    if (document.activeElement === document.body) this.focused.focus({preventScroll: true});
  },
  template: `
    <table v-if="rows.length" :aria-label="label" class="cards" :class="{unsorted}">
      <thead><tr>
        <th v-for="each in columns" :class="each.kind" :aria-sort="order(each)" scope="col">
          <template v-if="unsorted">{{ each.title }}</template>
          <button v-else @click="sort(each)">{{ each.title }}</button>
        </th>
      </tr></thead>
      <tbody>
        <tr v-for="(row, index) in sorted.slice(0, most)" :key="rowKey(row, index)" :class="row.mark">
          <td v-for="each in columns" :class="each.kind" :data-title="each.title">
            <slot v-if="each.slot" :name="each.slot" :row="row" :column="each"/>
            <template v-else>{{ each.text(row) }}</template>
          </td>
        </tr>
      </tbody>
    </table>
    <p v-if="more > 0" class="more">
      <button @click="most += more">Show {{ count(more) }} more</button>
      <span class="soft">{{ count(most) }} of {{ count(rows.length) }} shown</span>
    </p>`,
};

function start(root, components) {
  const app = Vue.createApp(root);
  Object.assign(app.config.globalProperties, {capital, count, counted, duration, moment, some, tenths});
  for (const [name, each] of Object.entries({CauseTag, DataTable, ...components})) app.component(name, each);
  app.mount("#app");
}
