// Asks Lahar's routes again and again.

const paused = Vue.ref(new URLSearchParams(location.search).has("paused"));

// Follows the route that `path()` gives, if it gives one. The last answer stays when the next fails.
function follow(path, {every, patience = 30, typed = false}) {
  const state = Vue.shallowReactive({answer: null, failure: null});
  Vue.watch(path, (route, before, onCleanup) => {
    let timer, wanted = true;
    const ask = async (isFirst) => {
      if (isFirst || !(paused.value || document.hidden)) {
        const outcome = await request(route, patience);
        if (!wanted) return;
        Object.assign(state, outcome);
      }
      timer = setTimeout(ask, every * 1000);
    };
    // The results for what was typed before stay in view until the next are there.
    if (!(typed && route)) state.answer = null;
    state.failure = null;
    if (route) timer = setTimeout(ask, typed ? 250 : 0, true);
    onCleanup(() => {
      wanted = false;
      clearTimeout(timer);
    });
  }, {immediate: true});
  return state;
}

async function request(route, patience) {
  try {
    const response = await fetch(`api/v1/${route}`, {signal: AbortSignal.timeout(patience * 1000)});
    const body = await response.json();
    return response.ok ? {answer: body, failure: null} : {failure: {status: response.status, message: body.error}};
  } catch {
    return {failure: {status: 0, message: "Lahar does not answer"}};
  }
}

// The time by Lahar's clock, which this machine's may not agree with. It ticks every second.
function clockOf(status) {
  const local = Vue.ref(Date.now() / 1000), ahead = Vue.ref(0);
  setInterval(() => (local.value = Date.now() / 1000), 1000);
  Vue.watch(() => status.answer, ({now}) => {
    local.value = Date.now() / 1000;
    ahead.value = now - local.value;
  });
  return Vue.computed(() => local.value + ahead.value);
}
