// Starts convplan's language server, and starts it anew whenever what it depends on changes.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
let restarting = Promise.resolve();

// Both of these settings have the scope "machine", so no file in a workspace can set them.
const settings = () => vscode.workspace.getConfiguration("convplan");

// A workspace can choose its own environment, so that counts only once it is trusted.
async function pythonExtension() {
  if (!vscode.workspace.isTrusted) return undefined;
  return vscode.extensions.getExtension("ms-python.python")?.activate();
}

async function interpreter() {
  if (settings().get("interpreter")) return settings().get("interpreter");
  const environments = (await pythonExtension())?.environments;
  const folder = vscode.workspace.workspaceFolders?.[0];
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
  return selected?.executable.uri?.fsPath ?? (process.platform === "win32" ? "python" : "python3");
}

async function start(context) {
  await stop();
  const command = await interpreter();
  // With -P, and started outside the workspace, Python imports none of its files by accident.
  const server = { command, args: ["-P", "-m", "convplan", "server"], options: { cwd: context.extensionPath } };
  client = new LanguageClient("convplan", "convplan", server, {
    documentSelector: ["toml", "python"].map((language) => ({ scheme: "file", language })),
    initializationOptions: {
      python: vscode.workspace.isTrusted && settings().get("runPython"),
      timeLimit: settings().get("timeLimit"),
    },
  });
  try {
    await client.start();
  } catch {
    vscode.window.showWarningMessage(
      `convplan did not start. Install it with its extra "server" in ${command}, or select another environment.`,
    );
  }
}

async function stop() {
  if (client?.isRunning()) await client.dispose();
  client = undefined;
}

exports.activate = async (context) => {
  const restart = () => (restarting = restarting.then(() => start(context)).catch(console.error));
  const followEnvironment = async () => {
    const environments = (await pythonExtension())?.environments;
    if (environments) context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
  };
  context.subscriptions.push(
    vscode.commands.registerCommand("convplan.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("convplan") && restart()),
    vscode.workspace.onDidGrantWorkspaceTrust(() => followEnvironment().then(restart)),
  );
  await followEnvironment();
  await restart();
};

exports.deactivate = stop;
