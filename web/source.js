/** Where answers come from: the server, or the file itself if this page was exported. */

import { server } from "./api.js";
import { openArchive } from "./archive.js";

const packed = document.getElementById("archive")?.textContent;

export const source = packed ? await openArchive(packed) : server;
