// Node.js 20 has no WebSocket of its own.

import Socket from 'ws'

export const openSocket = (url: string): WebSocket => new Socket(url, { perMessageDeflate: false }) as unknown as WebSocket
