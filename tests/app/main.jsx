import { useState } from "react";
import { createRoot } from "react-dom/client";

function Counter() {
  const [count, setCount] = useState(0);
  return <button onClick={() => setCount(count + 1)}>Presses so far: {count}</button>;
}

createRoot(document.getElementById("root")).render(<Counter />);
