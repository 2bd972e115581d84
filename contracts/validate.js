// node validate.js FILE: prints an AsyncAPI document's errors and warnings, and fails if there are any.
import { DiagnosticSeverity, Parser, fromFile } from "@asyncapi/parser";

const { document, diagnostics } = await fromFile(new Parser(), process.argv[2]).parse();
const faults = diagnostics.filter(({ severity }) => severity <= DiagnosticSeverity.Warning);
for (const { path, message } of faults) console.error(`${path.join(".")}: ${message}`);
process.exitCode = document && faults.length === 0 ? 0 : 1;
