/** What went wrong, for a program to act on. */
export type ErrorCode =
  | 'bad-address' // it does not parse, or has nothing that this platform can dial
  | 'unreachable'
  | 'wrong-peer'
  | 'certificate-hash' // the node does not vouch for a certificate that its address names
  | 'not-admitted'
  | 'timeout' // the node has gone silent
  | 'closed' // by this client
  | 'peer-closed'
  | 'kicked'
  | 'malformed'
  | 'limit'
  | 'unsupported' // the node has no handler for the protocol
  | 'guarantees' // its handler demands more than the options give
  | 'expired'
  | 'reset'
  | 'remote' // see RemoteError
  | 'undelivered' // see DeliveryError

/** Any failure of the network or the node. An aborted call rejects with its signal's reason instead. */
export class MissiveError extends Error {
  override name = 'MissiveError'
  readonly code: ErrorCode
  /** It is certain that no handler ran, so the request or stream can be repeated. */
  readonly notRun: boolean

  constructor(code: ErrorCode, message: string, options: ErrorOptions & { notRun?: boolean } = {}) {
    super(message, options)
    this.code = code
    this.notRun = options.notRun ?? false
  }
}

/** The error of the other end's handler. A handler here may throw one, to give its caller a status. */
export class RemoteError extends MissiveError {
  override name = 'RemoteError'
  /** The number that Go knows as `missive.Code`, or 0. */
  readonly status: number

  constructor(message: string, status = 0) {
    super('remote', message)
    this.status = status
  }
}

/** Messages of a protocol were refused, or may not have arrived. */
export class DeliveryError extends MissiveError {
  override name = 'DeliveryError'
  readonly protocol: string
  declare readonly cause: MissiveError
  /** Those of any further protocols, from `flush` or `close`. */
  readonly others: DeliveryError[]

  constructor(protocol: string, cause: MissiveError, others: DeliveryError[] = []) {
    const lines = [`messages on ${protocol} may not have arrived: ${cause.message}`, ...others.map(({ message }) => message)]
    super('undelivered', lines.join('\n'), { cause })
    this.protocol = protocol
    this.others = others
  }
}

export const malformed = (what: string) => new MissiveError('malformed', `malformed data from the node: ${what}`)

export const messageOf = (thrown: unknown) => (thrown instanceof Error ? thrown.message : String(thrown))

/** Returns what was thrown if it is a MissiveError, and otherwise wraps it in one. */
export const asError = (thrown: unknown, code: ErrorCode) =>
  thrown instanceof MissiveError ? thrown : new MissiveError(code, messageOf(thrown), { cause: thrown })

/** Returns an error like the given one, for a call that no handler has seen. */
export const notRun = (error: MissiveError) => new MissiveError(error.code, error.message, { cause: error.cause, notRun: true })

/** Quotes a peer's text if it could do anything to a terminal or a log. */
export const printable = (text: string) => text.replace(/[\p{Cc}\p{Cf}]/gu, encodeURIComponent)
