// Orders a meal from the kitchen (examples/kitchen) by HTTP, then by WebSocket. It needs no packages.
//   node submit.mjs [URL]      With Node 20, put --experimental-websocket before the file's name.
const gateway = process.argv[2] ?? "http://127.0.0.1:7329";
const token = process.env.ENSEMBLE_TOKEN;
const headers = token ? { authorization: `Bearer ${token}` } : {};
const order = { task: "prepare-meal", input: "Club sandwich, room 205", priority: "HIGH" };

async function call(path, options) {
  const reply = await fetch(gateway + path, { headers: { ...headers, "content-type": "application/json" }, ...options });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message);
  return { ready: reply.status === 200, body };
}

async function byHttp() {
  const { body: job } = await call("/ensembles/kitchen/jobs", { method: "POST", body: JSON.stringify(order) });
  while (true) {
    const { ready, body } = await call(`/jobs/${encodeURIComponent(job.id)}/response?wait=25`);
    if (ready) return body;
  }
}

function byWebSocket() {
  // Node's WebSocket takes headers, though a browser's does not.
  const socket = new WebSocket(`${gateway.replace(/^http/, "ws")}/ws`, { headers });
  return new Promise((resolve, reject) => {
    socket.onopen = () => socket.send(JSON.stringify({ type: "task_request", ensemble: "kitchen", ...order }));
    socket.onerror = socket.onclose = () => reject(new Error("the WebSocket closed"));
    socket.onmessage = ({ data }) => {
      const frame = JSON.parse(data);
      if (frame.type === "task_progress") console.log(`  ${frame.event.type} ${frame.event.name}`);
      if (frame.type === "task_response") resolve(frame);
      if (frame.type === "error") reject(new Error(frame.message));
    };
  }).finally(() => socket.close());
}

for (const [name, send] of [["HTTP", byHttp], ["WebSocket", byWebSocket]]) {
  const response = await send();
  console.log(`${name}: ${response.status}: ${response.result ?? response.error}`);
}
