import { render } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { messageOf } from "./data/api";
import { useCell } from "./data/cell";
import { access, watchAccess } from "./data/session";
import { watchTheme } from "./theme";
import { Failure } from "./ui/states";
import { Shell } from "./views/shell";
import { SignIn } from "./views/sign-in";

function App() {
  const now = useCell(access);
  const [crash] = useErrorBoundary((error) => reportError(error));

  if (crash)
    return (
      <Failure
        title="The console failed"
        message={messageOf(crash)}
        retry={() => location.reload()}
      />
    );
  return now.state === "in" ? <Shell session={now.session} /> : <SignIn access={now} />;
}

watchTheme();
watchAccess();
render(<App />, document.body.appendChild(document.createElement("div")));
