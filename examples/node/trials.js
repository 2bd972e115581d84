// A trial lasts 14 days in London, unless its customer pays first. It also counts the days that pass.
import { Service } from "./haspassed.js";

const trials = new Service("trials", "Europe/London", { days: 0 });

const trial = trials.countdown("trial", (customer) => trials.publish("trial-ended", { customer }, customer));

trials.onEvent("signed-up", (event) => trial.start(event.data.customer, 14));
trials.onEvent("paid", (event) => trial.cancel(event.data.customer));

trials.onDay((tick, passed) => {
  trials.data.days += passed;
  console.log(`${tick.date} has passed: ${trials.data.days} in all`);
});

await trials.run();
