export const openSocket = (url: string): WebSocket => new WebSocket(url)
