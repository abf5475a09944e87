import type { Transport } from './address/address.js'

/** A ticket or an address. A function is asked before each dial, for a node whose address may change. */
export type Target = string | ((signal: AbortSignal) => string | Promise<string>)

export interface Abortable {
  signal?: AbortSignal
}

export interface DialOptions extends Abortable {
  /** The client's Ed25519 keys, from WebCrypto. The default is a new pair. */
  key?: CryptoKeyPair
  /** What to present to the node's gate, once it has proved its id: at most 4,096 bytes of text. */
  token?: string
  /** Which may be used. The default is both. */
  transports?: Transport[]
}

/** With none of these, a message is reliable and ordered. Order holds among those with the same protocol and options. */
export interface RequestOptions extends Abortable {
  /** It may be lost, and is dropped if it cannot leave within a second. It has at most 64 KiB. */
  unreliable?: boolean
  /** It may be handled before an earlier one. */
  unordered?: boolean
  /** How many ms to wait for the reply. The node's handler is given the same deadline. */
  timeout?: number
}

export interface SendOptions extends Omit<RequestOptions, 'timeout'> {
  /** For state that replaces itself: it is unreliable, and only the newest waits at each end. */
  latest?: boolean
}
