import { get } from "../data/api";
import { useResource } from "../data/resource";
import type { Pool, Template } from "../data/types";
import * as format from "../format";
import { useRoute } from "../router";
import { Badge, Meter, PageHead, Search } from "../ui/parts";
import { Empty, Loaded, NoMatch } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Text, TextBlock } from "../ui/text";

const POOLS_EVERY_MS = 3000;
const TEMPLATES_EVERY_MS = 15_000;

const COLUMNS: Column<Template>[] = [
  {
    name: "Template",
    sortBy: ({ name }) => name,
    cell: ({ name }) => (
      <code>
        <Text>{name}</Text>
      </code>
    ),
  },
  {
    name: "Source",
    needs: 480,
    cell: ({ source }) => (source ? <Text>{source}</Text> : <span class="faint">–</span>),
  },
  {
    name: "Owner",
    width: 140,
    needs: 640,
    sortBy: ({ owner }) => owner ?? "",
    cell: ({ owner }) => (owner ? <Text>{owner}</Text> : <span class="faint">Everyone</span>),
  },
  {
    name: "Size",
    width: 112,
    sortBy: ({ size }) => size ?? 0,
    cell: ({ size }) => (size ? format.size(size) : ""),
  },
];

function Pools({ pools }: { pools: Pool[] }) {
  if (pools.length === 0)
    return (
      <p class="faint">
        No sandboxes are kept warm. <code>cloche serve --pool base=2</code> keeps two of{" "}
        <code>base</code>.
      </p>
    );
  return (
    <ul class="pools" aria-label="Pools">
      {pools.map(({ template, isolation, ready, size }) => (
        <li class="card" key={`${template} ${isolation}`}>
          <p>
            <code>
              <Text>{template}</Text>
            </code>
            <Badge tone="plain">{isolation}</Badge>
          </p>
          <p class="faint">
            <strong>{ready}</strong> of {size} ready
          </p>
          <Meter value={ready} limit={size} />
        </li>
      ))}
    </ul>
  );
}

function TemplateTable({ templates }: { templates: Template[] }) {
  const matches = format.matcher(useRoute().query.q ?? "");
  const rows = templates.filter(({ name, source, owner }) =>
    matches([name, source, owner].join(" ")),
  );

  if (templates.length === 0)
    return (
      <Empty icon="layers" title="There are no templates">
        <p>A sandbox starts from a template. This builds Cloche's own.</p>
        <TextBlock>sudo cloche template build</TextBlock>
      </Empty>
    );
  if (rows.length === 0) return <NoMatch />;
  return (
    <Table
      label="Templates"
      columns={COLUMNS}
      rows={rows}
      keyOf={({ owner, name }) => `${owner}/${name}`}
    />
  );
}

export function Templates() {
  const pools = useResource("pools", (signal) => get<Pool[]>("/cloche/v1/pools", signal), {
    everyMs: POOLS_EVERY_MS,
  });
  const templates = useResource(
    "templates",
    (signal) => get<Template[]>("/cloche/v1/templates", signal),
    {
      everyMs: TEMPLATES_EVERY_MS,
    },
  );

  return (
    <>
      <PageHead title="Templates">
        <p class="faint">What sandboxes start from</p>
      </PageHead>
      <h2>Warm pools</h2>
      <Loaded resource={pools} what="the pools">
        {(data) => <Pools pools={data.filter(({ size }) => size > 0)} />}
      </Loaded>
      <div class="toolbar spaced">
        <h2>All templates</h2>
        <span class="end">
          <Search label="Search templates" />
        </span>
      </div>
      <Loaded resource={templates} what="the templates">
        {(data) => <TemplateTable templates={data} />}
      </Loaded>
    </>
  );
}
