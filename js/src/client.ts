// A client is one conversation with a node, on one connection after another.
//
//   dialling ◀──the connection ends──▶ connected
//       └──close, a kick or a refusal──────┴──▶ closed

import type { Transport } from './address/address.js'
import { identityKeyOf, peerIdOf } from './address/identity.js'
import { connect, type Dialled } from './connect.js'
import { checkProtocol, checkSize, checkToken, toBytes, type Data } from './data.js'
import { DeliveryError, MissiveError, notRun } from './errors.js'
import { Handlers, type Handler, type Stream, type StreamHandler } from './handlers.js'
import type { Abortable, DialOptions, RequestOptions, SendOptions, Target } from './options.js'
import type { ClientContext, DropReason } from './session/context.js'
import type { Call, Sender } from './session/sender.js'
import { Session } from './session/session.js'
import { MAX_DELAY, pause, Waiting, withTimeout } from './waiting.js'
import { empty } from './wire/bytes.js'
import { newSigningKey } from './wire/crypto.js'
import { Waived } from './wire/messages.js'

/** How many bytes the calls may hold that wait for a connection or for room, and what each counts for beside its data. */
const MAX_BACKLOG = 128 << 20
const CALL_COST = 512

// All in ms.
const UNRELIABLE_LIFETIME = 1000
const CLOSE_TIMEOUT = 5000
const FIRST_PAUSE = 250
const LONGEST_PAUSE = 5000

/** The connection has ended, or a further dial has failed. The client goes on dialling. */
export class DisconnectEvent extends Event {
  readonly error: MissiveError

  constructor(error: MissiveError) {
    super('disconnect')
    this.error = error
  }
}

interface Events {
  connect: Event
  disconnect: DisconnectEvent
}

interface ClientEventTarget extends EventTarget {
  addEventListener<K extends keyof Events>(type: K, listener: (event: Events[K]) => void, options?: boolean | AddEventListenerOptions): void
  addEventListener(...args: Parameters<EventTarget['addEventListener']>): void
  removeEventListener<K extends keyof Events>(type: K, listener: (event: Events[K]) => void, options?: boolean | EventListenerOptions): void
  removeEventListener(...args: Parameters<EventTarget['removeEventListener']>): void
}

/**
 * Connects to a node. Handlers and listeners that are added as soon as this resolves miss nothing.
 * The signal bounds only this first dial.
 */
export function dial(target: Target, options: DialOptions = {}): Promise<Client> {
  return Client.dial(target, options)
}

export class Client extends (EventTarget as new () => ClientEventTarget) {
  /** The client's own peer id, by which the node's handlers know it. */
  readonly id: string
  /** How much has been discarded, by reason. */
  readonly drops: Partial<Record<DropReason, number>> = {}
  /** Resolves after `close`. Rejects if the node kicks the client or no longer admits it. */
  readonly closed: Promise<void>

  readonly #handlers = new Handlers()
  readonly #waiting = new Waiting()
  readonly #context: ClientContext
  /** Aborts with why the client takes no more calls. */
  readonly #life = new AbortController()
  /** The doubts that each kind of call has yet to report, by protocol. */
  readonly #doubts = { send: new Map<string, DeliveryError>(), flush: new Map<string, DeliveryError>() }
  /** The newest `latest` call that waits in each line. */
  readonly #newest = new Map<string, Call>()
  #backlog = 0
  #dialled: Dialled
  #session: Session
  #dialFailure?: MissiveError
  #closing?: Promise<void>

  /** @internal */
  static async dial(target: Target, options: DialOptions): Promise<Client> {
    const { key = await newSigningKey(), token, transports = ['webtransport', 'websocket'], signal } = options
    checkToken(token)
    const id = await peerIdOf(await identityKeyOf(key))
    signal?.throwIfAborted()
    const [random = 0n] = crypto.getRandomValues(new BigUint64Array(1))
    const redial = (stop: AbortSignal) => connect(target, transports, { key, instance: random | 1n, token }, stop)
    const dialled = await redial(signal ?? new AbortController().signal).catch((error: unknown) => {
      signal?.throwIfAborted()
      throw error
    })
    return new Client(id, dialled, redial)
  }

  private constructor(id: string, dialled: Dialled, redial: (stop: AbortSignal) => Promise<Dialled>) {
    super()
    this.id = id
    this.#context = {
      handlers: this.#handlers,
      notify: this.#waiting.notify,
      drop: (reason) => (this.drops[reason] = (this.drops[reason] ?? 0) + 1),
      doubt: (protocol, cause) => {
        for (const doubts of Object.values(this.#doubts)) doubts.set(protocol, doubts.get(protocol) ?? new DeliveryError(protocol, cause))
      },
    }
    this.#dialled = dialled
    this.#session = new Session(this.#context, dialled)
    this.closed = this.#stayConnected(redial)
    this.closed.catch(() => undefined) // each call reports it too
  }

  /** The node's peer id. */
  get peer(): string {
    return this.#dialled.peer
  }

  /** What the connection is on, or undefined while there is none. */
  get transport(): Transport | undefined {
    return this.#session.error ? undefined : this.#session.transport
  }

  /** Why the connection is on a WebSocket, though the address has WebTransport. */
  get fallback(): MissiveError | undefined {
    return this.#dialled.fallback
  }

  /** Serves the node's messages and requests on a protocol. A handler replaces the last, and undefined removes it. */
  handle(protocol: string, handler: Handler | undefined): void {
    register(this.#handlers.messages, protocol, handler)
  }

  /** Likewise for its streams. */
  handleStream(protocol: string, handler: StreamHandler | undefined): void {
    register(this.#handlers.streams, protocol, handler)
  }

  /**
   * Sends a one-way message. It copies the data, and waits for a connection and for room. Success means queued:
   * `flush` says whether it arrived. A failure means that nothing was sent.
   *
   * If earlier messages of the protocol were refused or are in doubt, it fails with a DeliveryError, once.
   */
  async send(protocol: string, data: Data, options: SendOptions = {}): Promise<void> {
    await this.#submit(protocol, data, options, undefined, (sender, call) => sender.send(call), this.#doubts.send)
  }

  /** Sends a request, after the protocol's earlier calls with the same options, and gives its reply. */
  async request(protocol: string, data: Data = empty, options: RequestOptions = {}): Promise<Uint8Array> {
    const { timeout = Infinity } = options
    if ('latest' in options && options.latest) throw new TypeError('a request cannot be latest')
    if (typeof timeout !== 'number' || Number.isNaN(timeout)) throw new TypeError('a timeout is a number of ms')
    const submit = (signal?: AbortSignal, deadline?: number) =>
      this.#submit(protocol, data, { ...options, signal }, deadline, (sender, call) => sender.request(call))
    if (timeout > MAX_DELAY) return submit(options.signal)
    return withTimeout(timeout, options.signal, (signal) => submit(signal, performance.now() + timeout))
  }

  /** Opens a stream, which costs no round trip. It ends with its connection. The signal bounds only the wait to open it. */
  async openStream(protocol: string, { signal }: Abortable = {}): Promise<Stream> {
    checkProtocol(protocol)
    return this.#whenConnected((session) => session.openStream(protocol) ?? false, signal)
  }

  /**
   * Resolves once every reliable message so far has reached the node, which is not yet its handler. Otherwise it
   * fails with a DeliveryError, and reports each doubt once.
   */
  async flush({ signal }: Abortable = {}): Promise<void> {
    // Sends that nobody has awaited count too.
    await Promise.all(this.#waiting.lines.map((line) => this.#waiting.until(() => true, signal, line)))
    const marks = this.#session.senders.map((sender) => [sender, sender.lastMessage] as const)
    await this.#waiting.until(() => marks.every(([sender, place]) => sender.error ?? sender.hasDelivered(place)), signal)
    const [doubt, ...others] = this.#doubts.flush.values()
    this.#doubts.flush.clear()
    if (doubt) throw new DeliveryError(doubt.protocol, doubt.cause, others)
  }

  /** Measures a round trip to the node, in ms. */
  async ping({ signal }: Abortable = {}): Promise<number> {
    const [session, start, isAnswered] = await this.#whenConnected((current) => [current, performance.now(), current.probe()] as const, signal)
    return this.#waiting.until(() => {
      if (isAnswered()) return performance.now() - start
      if (session.error) throw session.error
      return false
    }, signal)
  }

  /** Takes no more calls, gives messages, requests and handlers 5 s, and disconnects. Then it reports as `flush` does. */
  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    const error = new MissiveError('closed', 'the client is closed')
    const session = this.#session
    const signal = AbortSignal.timeout(CLOSE_TIMEOUT)
    const inTime = (isDone: () => boolean) => this.#waiting.until(() => !!session.error || isDone(), signal).catch(() => undefined)
    this.#handlers.areClosed = true
    await inTime(() => this.#waiting.lines.length === 0)
    this.#stop(error)
    if (!session.error) session.goAway(true)
    await inTime(() => session.isQuiet)
    session.end(error)
    await this.flush()
  }

  #stop(error: MissiveError): void {
    this.#handlers.areClosed = true
    this.#life.abort(error)
    this.#waiting.notify()
  }

  /** Tries `use` while there is a connection. It fails if the next dial does. */
  #whenConnected<T>(use: (session: Session) => T | false, signal?: AbortSignal, line?: string, before?: () => T | false): Promise<Awaited<T>> {
    const earlierFailure = this.#dialFailure
    const isLate = this.#handlers.areClosed
    const attempt = () => {
      const { aborted, reason } = this.#life.signal as { aborted: boolean; reason: MissiveError }
      if (aborted) throw notRun(reason)
      if (isLate) throw new MissiveError('closed', 'the client is closed', { notRun: true })
      const outcome = before ? before() : false
      if (outcome !== false) return outcome
      if (this.#session.isActive) return use(this.#session)
      if (this.#dialFailure && this.#dialFailure !== earlierFailure) throw this.#dialFailure
      return false
    }
    return this.#waiting.until(attempt, signal, line)
  }

  #submit<T>(
    protocol: string,
    data: Data,
    { unreliable = false, unordered = false, latest = false, signal }: SendOptions,
    deadline: number | undefined,
    start: (sender: Sender, call: Call) => T,
    doubts?: Map<string, DeliveryError>,
  ): Promise<Awaited<T>> {
    if (latest && unordered) throw new TypeError('a latest message cannot be unordered')
    const isReliable = !unreliable && !latest
    const terms = { waived: (isReliable ? 0 : Waived.Reliable) | (unordered ? Waived.Ordered : 0), latest }
    const line = `${terms.waived + (latest ? 4 : 0)}${protocol}`
    const bytes = toBytes(data)
    checkProtocol(protocol)
    checkSize(bytes, isReliable)
    const cost = bytes.length + CALL_COST
    if (this.#backlog + cost > MAX_BACKLOG) throw new MissiveError('limit', 'too many calls wait to be sent: await them', { notRun: true })
    const call = { deadline, data: bytes.slice(), signal, expires: isReliable || latest ? undefined : performance.now() + UNRELIABLE_LIFETIME }
    if (latest) this.#supersede(line, call)
    const checkDoubt = () => {
      const doubt = doubts?.get(protocol)
      doubts?.delete(protocol)
      if (doubt) throw doubt
      if (!latest || this.#newest.get(line) === call) return false
      this.#context.drop('superseded')
      return undefined as T
    }
    const stopCounting = this.#count(cost)
    const use = (session: Session) => {
      const sender = session.sender(line, protocol, terms)
      if (!sender?.hasRoom) return false
      stopCounting()
      return start(sender, call)
    }
    const outcome = this.#whenConnected(use, signal, line, checkDoubt)
    outcome.then(stopCounting, stopCounting)
    return outcome
  }

  /** Adds to the backlog, until the result is first called. */
  #count(cost: number): () => void {
    this.#backlog += cost
    return () => {
      this.#backlog -= cost
      cost = 0
    }
  }

  #supersede(line: string, call: Call): void {
    this.#newest.set(line, call)
    this.#waiting.notify()
  }

  async #stayConnected(redial: (stop: AbortSignal) => Promise<Dialled>): Promise<void> {
    const { signal } = this.#life
    await pause(0, signal) // for the caller of dial to add its handlers
    for (let wait = FIRST_PAUSE, isConnected = true; ; wait = Math.min(2 * wait, LONGEST_PAUSE)) {
      let error = this.#dialFailure
      if (isConnected) {
        const since = performance.now()
        this.#session.start()
        this.dispatchEvent(new Event('connect'))
        error = await this.#session.ended
        if (performance.now() - since > LONGEST_PAUSE) wait = FIRST_PAUSE
      }
      if (this.#closing || !error) return
      if (error.code === 'kicked' || error.code === 'not-admitted') {
        this.#stop(error)
        throw error
      }
      this.dispatchEvent(new DisconnectEvent(error))
      // The pauses differ, so that a node's clients do not all come back at once.
      await pause(wait * (0.5 + Math.random() / 2), signal)
      isConnected = await this.#reconnect(redial)
      this.#waiting.notify()
    }
  }

  async #reconnect(redial: (stop: AbortSignal) => Promise<Dialled>): Promise<boolean> {
    if (this.#closing) return false
    try {
      const dialled = await redial(this.#life.signal)
      this.#dialled = dialled
      this.#session = new Session(this.#context, dialled)
      return true
    } catch (error) {
      this.#dialFailure = error as MissiveError
      return false
    }
  }
}

function register<H>(handlers: Map<string, H>, protocol: string, handler: H | undefined): void {
  checkProtocol(protocol)
  if (handler) handlers.set(protocol, handler)
  else handlers.delete(protocol)
}
