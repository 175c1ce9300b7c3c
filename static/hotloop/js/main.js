// Puts the page together.

import { Chat } from "./chat.js";
import { Completer } from "./completer.js";
import { createEditor } from "./editor.js";
import { Rewriter } from "./rewriter.js";
import { Socket } from "./socket.js";
import { SpeedPanel } from "./speed.js";
import { watchStatus } from "./status.js";

const socket = new Socket();
const speed = new SpeedPanel();
const editor = createEditor();

watchStatus(socket, speed);
new Completer(socket, speed, editor);
new Rewriter(socket, speed, editor);
new Chat(socket, speed, editor);
editor.focus();
