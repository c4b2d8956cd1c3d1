// Node serves randomUUID and randomInt from bytes that it drew earlier, which a snapshot would give to every clone.
// This runs before the program, in each thread, and makes them draw at each call. Each replacement first calls the
// original, so that wrong arguments fail as they always do. The syntax suits old releases too.
"use strict";

function replace(owner, name, wrap) {
  const original = owner && owner[name];
  if (typeof original !== "function") return;
  const replacement = wrap(original);
  Object.defineProperty(replacement, "name", { value: original.name });
  Object.defineProperty(replacement, "length", { value: original.length });
  owner[name] = replacement;
}

function bypassCaches(crypto) {
  const randomBytes = crypto.randomBytes;
  const randomUUID = crypto.randomUUID;

  function between(min, max) {
    const range = max - min;
    // Numbers from here on would favour the low results.
    const limit = Math.pow(2, 48) - (Math.pow(2, 48) % range);
    for (;;) {
      const drawn = randomBytes(6).readUIntBE(0, 6);
      if (drawn < limit) return min + (drawn % range);
    }
  }

  replace(crypto, "randomInt", (original) => (min, max, callback) => {
    const bounds = max === undefined || typeof max === "function" ? [min] : [min, max];
    const done = bounds.length === 1 ? max : callback;
    const draw = () => (bounds.length === 1 ? between(0, min) : between(min, max));
    if (typeof done === "function") return original(...bounds, (error) => (error ? done(error) : done(error, draw())));
    original(min, max, callback);
    return draw();
  });

  const uncached = { disableEntropyCache: true };
  for (const name of ["randomUUID", "randomUUIDv7"]) {
    replace(crypto, name, (original) => (options) => {
      if (options !== undefined) original(options);
      return original(uncached);
    });
  }
  replace(crypto.webcrypto && Object.getPrototypeOf(crypto.webcrypto), "randomUUID", (original) => function () {
    original.call(this);
    return randomUUID(uncached);
  });
}

// A worker that is given an environment takes its options from there.
function followWorkers(threads) {
  const option = "--require=" + __filename;
  threads.Worker = new Proxy(threads.Worker, {
    construct(Worker, [file, options], subclass) {
      const env = options && options.env;
      if (env && typeof env === "object" && !String(env.NODE_OPTIONS).includes(option)) {
        const NODE_OPTIONS = env.NODE_OPTIONS ? option + " " + env.NODE_OPTIONS : option;
        options = Object.assign({}, options, { env: Object.assign({}, env, { NODE_OPTIONS }) });
      }
      return Reflect.construct(Worker, [file, options], subclass);
    },
  });
}

// A Node without randomInt has neither cache.
if (process.versions.openssl && require("crypto").randomInt) {
  bypassCaches(require("crypto"));
  followWorkers(require("worker_threads"));
}

// preload.c lets a Node with limited permissions read this file. A child without them would refuse the option.
if (process.permission && process.env.NODE_OPTIONS) {
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace("--allow-fs-read=" + __filename + " ", "");
}
