// A session is one connection's channels, and the control messages that open and end them.
//
//   active ──go_away, either way──▶ retiring ──both ends are done──▶ ended
//      └──────────────a failure, a kick, or close───────────────────▲

import type { Transport } from '../address/address.js'
import { asError, MissiveError, notRun, printable } from '../errors.js'
import type { Stream } from '../handlers.js'
import { coalesced } from '../waiting.js'
import { empty, type Reader } from '../wire/bytes.js'
import { Kind, Reason, StaticId, Waived, type Control, type Reset, type StreamHeader } from '../wire/messages.js'
import { RecordKind } from '../wire/record.js'
import { checkTerms, choose, type Choice } from './accept.js'
import type { Channel, Setup } from './channel.js'
import type { ClientContext, DropReason, SessionContext } from './context.js'
import { ControlChannel } from './control.js'
import { UsedIds } from './ids.js'
import { Inbox } from './inbox.js'
import type { Lane, Muxer, MuxerOwner } from './muxer.js'
import { errorOfReset } from './reset.js'
import { Sender } from './sender.js'
import { StreamChannel } from './stream.js'

/** How many channels each end may have open. */
const MAX_CHANNELS = 1024
/** How many received bytes a session keeps. */
const MAX_HELD = 128 << 20
/** How many bytes of control messages may wait for a node that does not read them. */
const MAX_CONTROL_BACKLOG = 16 << 20
/** After this many ms of silence we ask for a receipt, and after four times that give up. */
const HEARTBEAT = 5000

/** The options that messages must share to share a channel. */
export interface Terms {
  waived: number
  latest: boolean
}

export interface Connection {
  transport: Transport
  muxer: Muxer
  hasFeatures: boolean
  hangUp: () => void
}

const isOurs = (id: number) => id % 2 === 0

export class Session implements SessionContext, MuxerOwner {
  readonly transport: Transport
  readonly hasFeatures: boolean
  readonly handlers
  /** Resolves with why the session has ended. */
  readonly ended: Promise<MissiveError>
  error?: MissiveError
  leastRtt = Infinity

  readonly #client: ClientContext
  readonly #connection: Connection
  readonly #channels = new Map<number, Channel>()
  readonly #senders = new Map<string, Sender>()
  /** Our channels that the node counts against us: until it has reset them too. */
  readonly #ours = new Set<number>()
  /** The node's channels that are open. */
  readonly #theirs = new Set<number>()
  readonly #used = new UsedIds()
  readonly #lastIds = { lasting: 0, transient: 2 }
  #control?: ControlChannel
  #hasTheirControl = false
  #held = 0
  #silentBeats = 0
  #heartbeat?: ReturnType<typeof setInterval>
  /** What each end's go_away has said, once it has sent one. */
  #ourGoAway?: { done?: boolean }
  #theirGoAway?: { done?: boolean; final?: boolean }
  #onEnded!: (error: MissiveError) => void

  constructor(client: ClientContext, connection: Connection) {
    this.#client = client
    this.#connection = connection
    this.transport = connection.transport
    this.hasFeatures = connection.hasFeatures
    this.handlers = client.handlers
    this.ended = new Promise((resolve) => (this.#onEnded = resolve))
  }

  /** It takes new calls. */
  get isActive(): boolean {
    return !this.error && !this.#ourGoAway
  }

  /** Nothing is under way, streams apart. */
  get isQuiet(): boolean {
    return [...this.#channels.values()].every((channel) => channel instanceof StreamChannel || !channel.isBusy)
  }

  get senders(): Sender[] {
    return [...this.#senders.values()]
  }

  /** Begins to read. */
  start(): void {
    if (this.error) return
    this.#connection.muxer.run(this).catch((error: unknown) => this.end(asError(error, 'malformed')))
    // Beats are counted, and not timed: a browser delays the timers of a hidden page.
    this.#heartbeat = setInterval(() => {
      this.#silentBeats++
      if (this.#silentBeats > 4) this.end(new MissiveError('timeout', 'the node did not answer in time'))
      else if (this.#silentBeats > 1) this.probe()
    }, HEARTBEAT)
  }

  /** Returns the channel for a protocol and terms, or nothing while too many are open. */
  sender(name: string, protocol: string, { waived, latest }: Terms): Sender | undefined {
    let sender = this.#senders.get(name)
    if (sender && !sender.error) return sender
    if (this.#senders.size >= MAX_CHANNELS) throw new MissiveError('limit', `over ${MAX_CHANNELS} protocols are in use`, { notRun: true })
    if (this.#ours.size >= MAX_CHANNELS) return undefined
    const header = { protocol: { name: protocol }, kind: Kind.Messages, waived: waived || undefined, latest: latest || undefined }
    sender = this.#open(protocol, header, (setup) => new Sender(setup))
    this.#senders.set(name, sender)
    return sender
  }

  /** Gives nothing while too many channels are open. */
  openStream(protocol: string): Stream | undefined {
    if (this.#ours.size >= MAX_CHANNELS) return undefined
    return this.#open(protocol, { protocol: { name: protocol } }, (setup) => new StreamChannel(setup)).stream
  }

  probe(): () => boolean {
    return this.#ourControl().probe()
  }

  /** Tells the node that we start nothing more. */
  goAway(closing?: true): void {
    if (this.#ourGoAway) return
    this.#ourGoAway = {}
    this.sendControl({ goAway: { closing: this.hasFeatures ? closing : undefined } })
  }

  end(error: MissiveError): void {
    if (this.error) return
    this.error = error
    clearInterval(this.#heartbeat)
    for (const channel of this.#channels.values()) channel.end(this.#theirGoAway?.final && !channel.isAccepted ? notRun(error) : error)
    this.#channels.clear()
    this.#connection.muxer.flush()
    this.#connection.hangUp()
    this.#onEnded(error)
    this.#client.notify()
  }

  drop(reason: DropReason): void {
    this.#client.drop(reason)
  }

  doubt(protocol: string, cause: MissiveError): void {
    this.#client.doubt(protocol, cause)
  }

  notify(): void {
    this.#client.notify()
    if (this.#theirGoAway) this.#retireSoon()
  }

  hold(bytes: number): boolean {
    this.#held += bytes
    return this.#held <= MAX_HELD
  }

  sendControl(control: Control): void {
    if (this.error) return
    const channel = this.#ourControl()
    channel.send(control)
    if (channel.backlog > MAX_CONTROL_BACKLOG) this.end(new MissiveError('limit', 'the node does not read its control messages'))
  }

  release(id: number, reset?: Reset): void {
    const channel = this.#channels.get(id)
    this.#channels.delete(id)
    this.#theirs.delete(id)
    if (channel instanceof Sender) this.#senders.forEach((sender, name) => sender === channel && this.#senders.delete(name))
    if (reset) this.sendControl({ resetChannel: { ...reset, channel: id } })
  }

  onActivity(): void {
    this.#silentBeats = 0
  }

  onAnswer(id: number): void {
    if (isOurs(id)) this.#channels.get(id)?.onAnswer()
  }

  onUnanswered(id: number): void {
    this.#channels.get(id)?.reset({ reason: Reason.Aborted }, errorOfReset({}))
  }

  onFrame(id: number, frame: Reader, isDatagram = false): void {
    const channel = this.#channels.get(id)
    if (channel) channel.onFrame(frame, isDatagram)
    else this.drop('closed_channel')
  }

  onOpen(id: number, header: StreamHeader, laneFor: (unreliable: boolean) => Lane): void {
    if (this.error || !this.#used.claim(id)) return
    const isControl = header.kind === Kind.Control && !this.#hasTheirControl
    const choice = isControl ? { protocol: '', id: header.protocol } : choose(header, this.handlers)
    const refusal = checkTerms(header, this.transport === 'webtransport') ?? (isControl ? undefined : this.#checkRoom())
    if (!choice || refusal) {
      const reset = choice ? refusal : { reason: Reason.Unsupported }
      return this.sendControl({ resetChannel: { ...reset, channel: id, notRun: this.hasFeatures || undefined } })
    }
    const lane = laneFor(((header.waived ?? 0) & Waived.Reliable) !== 0)
    const setup = { session: this, id, protocol: choice.protocol, header, lane }
    lane.announce({ protocol: choice.id, isResponse: true })
    if (isControl) {
      this.#hasTheirControl = true
      this.#channels.set(id, this.#newControl(setup))
    } else {
      this.#serve(setup, choice)
    }
  }

  #checkRoom(): Reset | undefined {
    if (this.handlers.areClosed) return { reason: Reason.Closing }
    return this.#theirs.size < MAX_CHANNELS ? undefined : { reason: Reason.Limit, detail: 'too many channels' }
  }

  #serve(setup: Setup, { protocol, initialPayload }: Choice): void {
    const { id, header } = setup
    const streamHandler = header.kind ? undefined : this.handlers.streams.get(protocol)
    const channel = streamHandler ? new StreamChannel(setup) : new Inbox(setup)
    this.#theirs.add(id)
    this.#channels.set(id, channel)
    if (header.isRequest) channel.onRecord({ kind: RecordKind.Request, number: 0, data: initialPayload ?? empty })
    else if (initialPayload) channel.onRecord({ kind: RecordKind.Message, data: initialPayload })
    if (streamHandler && channel instanceof StreamChannel) void channel.serve(streamHandler)
  }

  #open<C extends Channel>(protocol: string, header: StreamHeader, make: (setup: Setup) => C): C {
    const series = header.kind ? 'lasting' : 'transient'
    this.#lastIds[series] += 4
    const id = this.#lastIds[series]
    const lane = this.#connection.muxer.open(id, ((header.waived ?? 0) & Waived.Reliable) !== 0)
    const channel = make({ session: this, id, protocol, header, lane })
    lane.announce(this.hasFeatures ? header : { ...header, latest: undefined })
    this.#channels.set(id, channel)
    if (header.kind !== Kind.Control) this.#ours.add(id)
    return channel
  }

  #ourControl(): ControlChannel {
    const header = { protocol: { staticId: StaticId.Control }, kind: Kind.Control, priority: 1 }
    this.#control ??= this.#open('', header, (setup) => this.#newControl(setup))
    return this.#control
  }

  #newControl(setup: Setup): ControlChannel {
    return new ControlChannel(
      setup,
      (control) => this.#onControl(control),
      (error) => this.end(error),
    )
  }

  #onControl({ resetChannel, cancel, goAway, kick }: Control): void {
    if (resetChannel) this.#onReset(resetChannel)
    if (kick) this.end(new MissiveError('kicked', `kicked by the node: ${printable(kick.reason?.slice(0, 256) ?? '')}`))
    if (cancel) {
      const channel = this.#channels.get(cancel.channel ?? 0)
      if (channel instanceof Inbox) channel.cancel(cancel.request ?? 0)
    }
    if (goAway) {
      this.#theirGoAway = { ...this.#theirGoAway, ...goAway }
      this.goAway()
      if (goAway.final) this.senders.forEach((sender) => sender.onFinal(errorOfReset({ reason: Reason.Closing })))
      this.notify()
    }
  }

  #onReset(reset: Reset): void {
    const { channel: id = 0, reason } = reset
    const channel = this.#channels.get(id)
    this.#ours.delete(id)
    if (channel) {
      this.release(id, isOurs(id) ? undefined : { reason: Reason.Aborted })
      channel.end(errorOfReset(reset), reset)
    } else if (!isOurs(id) && reason !== Reason.Done && this.#used.claim(id)) {
      // It has overtaken the header, which will now be ignored.
      this.sendControl({ resetChannel: { channel: id, reason: Reason.Aborted } })
    }
    this.notify()
  }

  readonly #retireSoon = coalesced(() => {
    if ([...this.#channels.values()].some((channel) => channel.isBusy)) return
    if (this.#theirGoAway?.done) return this.end(new MissiveError('peer-closed', 'the node has retired the connection'))
    if (this.#ourGoAway?.done) return
    this.#ourGoAway = { done: true }
    this.sendControl({ goAway: this.#ourGoAway })
  })
}
