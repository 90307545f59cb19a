// Written by `egressd env`. Sends fetch through the proxy on a Node that has no NODE_USE_ENV_PROXY.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const variable = (name) => process.env[name] || process.env[name.toUpperCase()];
const bare = (host) => host.replace(/^\[|\]$/g, "");

function isExempt(host) {
  const entries = (variable("no_proxy") || "").toLowerCase().split(/[\s,]+/);
  return entries.some((entry) => {
    const name = bare(entry).replace(/^\*?\./, "");
    return entry === "*" || (name && (host === name || host.endsWith(`.${name}`)));
  });
}

function tunnel(proxy, target) {
  const headers = { host: target };
  if (proxy.username || proxy.password) {
    const login = [proxy.username, proxy.password].map(decodeURIComponent).join(":");
    headers["proxy-authorization"] = `Basic ${Buffer.from(login).toString("base64")}`;
  }
  const host = bare(proxy.hostname);
  const servername = require("net").isIP(host) ? "" : host;
  const options = { method: "CONNECT", host, port: proxy.port, path: target, headers, servername };
  return new Promise((resolve, reject) => {
    const client = require(proxy.protocol === "https:" ? "https" : "http");
    const request = client.request({ ...options, agent: false });
    request.on("error", reject).on("connect", ({ statusCode }, socket) => {
      if (statusCode === 200) return resolve(socket);
      socket.destroy();
      reject(new Error(`the proxy answered ${statusCode} for ${target}`));
    });
    request.end();
  });
}

async function open({ hostname, port, protocol, servername }) {
  const [net, host, isTls] = [require("net"), bare(hostname), protocol === "https:"];
  const address = { host, port: Number(port) || (isTls ? 443 : 80) };
  const proxy = !isExempt(host) && variable(isTls ? "https_proxy" : "http_proxy");
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${address.port}`;
  const socket = proxy
    ? await tunnel(new URL(proxy), target)
    : net.connect({ ...address, autoSelectFamily: true });
  const { once } = require("events");
  if (!proxy) await once(socket, "connect");
  socket.setNoDelay(true);
  if (!isTls) return socket;
  servername ||= net.isIP(host) ? undefined : host;
  const secure = require("tls").connect({ socket, host, servername, ALPNProtocols: ["http/1.1"] });
  await once(secure, "secureConnect");
  return secure;
}

if (!process.allowedNodeEnvironmentFlags.has("--use-env-proxy") && typeof fetch === "function") {
  // This loads Node's copy of undici, whose Agent can be reached in no other way.
  new Headers();
  const Agent = globalThis[DISPATCHER]?.constructor;
  if (Agent?.name === "Agent") {
    const connect = (options, done) => void open(options).then((socket) => done(null, socket), done);
    globalThis[DISPATCHER] = new Agent({ connect });
  }
}
