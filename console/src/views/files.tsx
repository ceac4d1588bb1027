import { useMemo } from "preact/hooks";
import { get, post, sandboxPath } from "../data/api";
import { useResource } from "../data/resource";
import type { FileEntry, Folder } from "../data/types";
import * as format from "../format";
import { go, href, useRoute } from "../router";
import { Icon } from "../ui/icon";
import { Button, Moment, Notice, Search } from "../ui/parts";
import { Empty, Loaded, NoMatch } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Text } from "../ui/text";
import { toastFailure } from "../ui/toasts";

const isFolder = ({ type }: FileEntry) => type === "directory";

const COLUMNS: Column<FileEntry>[] = [
  {
    name: "Name",
    sortBy: ({ name }) => name,
    cell: (entry) => (
      <span class="kind">
        <Icon name={isFolder(entry) ? "folder" : "file"} />
        <Text>{entry.name}</Text>
        {entry.linkTarget && (
          <span class="faint note">
            → <Text>{entry.linkTarget}</Text>
          </span>
        )}
      </span>
    ),
  },
  {
    name: "Size",
    width: 112,
    sortBy: (entry) => (isFolder(entry) ? -1 : entry.size),
    cell: ({ type, size }) => type === "file" && format.size(size),
  },
  {
    name: "Changed",
    width: 140,
    needs: 480,
    sortBy: ({ modifiedAt }) => Date.parse(modifiedAt),
    cell: ({ modifiedAt }) => <Moment time={modifiedAt} />,
  },
];

function folderHref(id: string, path: string): string {
  return href(["sandboxes", id, "files"], { path });
}

/** The file comes from another origin, in a window of its own that knows nothing of this one. */
async function download(id: string, path: string) {
  try {
    const { url } = await post<{ url: string }>(sandboxPath(id, "/file-links"), { path });
    open(url, "_blank", "noopener,noreferrer");
  } catch (error) {
    toastFailure("download the file", error);
  }
}

function Crumbs({ id, path }: { id: string; path: string }) {
  const names = path.split("/").filter(Boolean);
  return (
    <nav class="crumbs mono" aria-label="Folder">
      <a href={folderHref(id, "/")} aria-label="Root folder">
        /
      </a>
      {names.map((name, index) => {
        const upTo = `/${names.slice(0, index + 1).join("/")}`;
        return (
          <a key={upTo} href={folderHref(id, upTo)}>
            <Text>{name}</Text>
          </a>
        );
      })}
    </nav>
  );
}

function Listing({ id, folder }: { id: string; folder: Folder }) {
  const { q = "" } = useRoute().query;
  const rows = useMemo(() => {
    const matches = format.matcher(q);
    return folder.entries
      .filter(({ name }) => matches(name))
      .sort((a, b) => Number(isFolder(b)) - Number(isFolder(a)) || a.name.localeCompare(b.name));
  }, [folder, q]);

  function enter(entry: FileEntry) {
    const path = `${folder.path.replace(/\/$/, "")}/${entry.name}`;
    if (isFolder(entry)) go(folderHref(id, path));
    else download(id, path);
  }

  if (folder.entries.length === 0) return <Empty icon="folder" title="This folder is empty" />;
  if (rows.length === 0) return <NoMatch />;
  return (
    <>
      <Table
        label="Files"
        columns={COLUMNS}
        rows={rows}
        keyOf={({ name }) => name}
        onOpen={enter}
      />
      {folder.cut && (
        <Notice tone="info">
          This folder has more than the {format.number(folder.entries.length)} entries that are
          listed.
        </Notice>
      )}
    </>
  );
}

export function Files({ id }: { id: string }) {
  const { path = "" } = useRoute().query;
  const query = path && `?path=${encodeURIComponent(path)}`;
  const folder = useResource(
    path,
    (signal) => get<Folder>(sandboxPath(id, `/files${query}`), signal),
    {
      after: ({ sandbox, event }) => sandbox === id && (event === "result" || event === "input"),
    },
  );

  return (
    <>
      <div class="toolbar">
        <Search label="Search this folder" />
        <Crumbs id={id} path={folder.data?.path ?? path} />
        <span class="end">
          <Button icon="refresh" label="Refresh" onClick={folder.reload} />
        </span>
      </div>
      <Loaded resource={folder} what="the folder">
        {(data) => <Listing id={id} folder={data} />}
      </Loaded>
    </>
  );
}
