// What all channels share: the layers repeat, order and credit, around pack. Frame numbers and
// totals are 32 bits, and wrap.

import { MissiveError } from '../errors.js'
import { Queue } from '../queue.js'
import { coalesced } from '../waiting.js'
import { lengthOf, u32, type Part, type Reader } from '../wire/bytes.js'
import { Reason, Waived, type Reset, type StreamHeader } from '../wire/messages.js'
import { Packer, Unpacker, type Outgoing } from '../wire/pack.js'
import { decodeRecords, type ChannelRecord } from '../wire/record.js'
import type { SessionContext } from './context.js'
import type { Lane } from './muxer.js'

const FIRST_GRANT = 65536
/** Bounds both what the node may send ahead of the application, and what we leave unacknowledged. */
const WINDOW = 1 << 20
/** How many bytes may wait in the send queue. */
const QUEUE_LIMIT = 256 << 10
/** How many datagrams may wait in the browser, where they can neither expire nor be replaced. */
const QUEUED_DATAGRAMS = 16
const BLOCKED_INTERVAL = 100
/** How many numbers `repeat` remembers. */
const REPEAT_MEMORY = 1024

const enum Credit {
  Data,
  Grant,
  Blocked,
}

const isAhead = (a: number, b: number) => ((a - b) | 0) > 0

/** What a channel is made from. */
export interface Setup {
  session: SessionContext
  id: number
  protocol: string
  /** The opener's. */
  header: StreamHeader
  lane: Lane
}

/** Returns a channel's layers, lowest first, unless its header names others. */
export function defaultLayers({ waived = 0 }: StreamHeader, hasOwnStreams: boolean): string[] {
  if (!hasOwnStreams) return ['credit', 'pack']
  if (!(waived & Waived.Reliable)) return ['frame', 'receipt', 'credit', 'pack']
  return waived & Waived.Ordered ? ['credit', 'pack'] : ['order', 'credit', 'pack']
}

export abstract class Channel {
  readonly id: number
  readonly protocol: string
  readonly isReliable: boolean
  protected readonly session: SessionContext
  protected readonly isLatest: boolean
  protected readonly lane: Lane
  protected readonly packer = new Packer()
  /** Both headers have been sent. */
  isAccepted: boolean
  /** Why the channel has ended. */
  error?: MissiveError
  /** How many of our records have arrived, on a reliable channel. */
  protected arrived = 0
  /** How many received bytes wait for the application. */
  protected kept = 0

  readonly #unpacker: Unpacker
  readonly #hasOrder: boolean
  readonly #seen?: Set<number> // with repeat
  readonly #inFlight = new Queue<number>() // when each chunk left
  #bytesInFlight = 0
  #framesSent = 0
  #nextFrame = 0
  #sent = 0
  #allowed = FIRST_GRANT
  #blockedTimer?: ReturnType<typeof setTimeout>
  #received = 0
  #granted = FIRST_GRANT

  constructor({ session, id, protocol, header, lane }: Setup) {
    const { waived = 0, latest = false, layers } = header
    this.session = session
    this.id = id
    this.protocol = protocol
    this.lane = lane
    this.isReliable = !(waived & Waived.Reliable)
    this.isLatest = latest
    this.isAccepted = id % 2 === 1 // the node's are answered at once
    this.#hasOrder = lane.isLossy && !(waived & Waived.Ordered)
    this.#seen = layers?.includes('repeat') ? new Set() : undefined
    this.#unpacker = new Unpacker(this.isReliable, (reason) => session.drop(reason))
  }

  /** Something is under way that the connection's end would cut short. */
  get isBusy(): boolean {
    return this.isReliable ? this.arrived < this.packer.pushed : this.packer.cost > 0
  }

  /** An unreliable channel makes room by dropping. */
  get hasRoom(): boolean {
    return !this.isReliable || this.packer.cost < QUEUE_LIMIT
  }

  onAnswer(): void {
    this.isAccepted = true
    this.pump()
  }

  onFrame(frame: Reader, isDatagram: boolean): void {
    if (isDatagram !== this.lane.isLossy) return this.session.drop('closed_channel')
    if (this.#seen && this.#isRepeat(this.#seen, frame.u32())) return this.session.drop('duplicate')
    if (this.#hasOrder) {
      const number = frame.u32()
      if (isAhead(this.#nextFrame, number)) return this.session.drop('stale')
      this.#nextFrame = (number + 1) >>> 0
    }
    const kind = frame.u8()
    if (kind > Credit.Blocked) return this.session.drop('unknown_frame')
    const total = frame.u32()
    if (kind === Credit.Grant) {
      if (isAhead(total, this.#allowed)) this.#allowed = total
      return this.#pumpSoon()
    }
    if (isAhead(total, this.#received)) this.#received = total
    if (kind === Credit.Data) this.#onChunk(frame)
    this.#grant(kind === Credit.Blocked)
  }

  /** Ends the channel, and tells the node why. */
  reset(reset: Reset, error: MissiveError): void {
    if (this.error) return
    this.session.release(this.id, reset)
    this.end(error)
  }

  /** Ends the channel without a word. `reset` is the node's, if that is the cause. */
  end(error: MissiveError, reset?: Reset): void {
    if (this.error) return
    this.error = error
    clearTimeout(this.#blockedTimer)
    this.session.hold(-this.#unpacker.cost)
    this.lane.close()
    this.onEnd(error, reset)
    this.session.notify()
  }

  protected abstract onRecord(record: ChannelRecord): void
  protected abstract onEnd(error: MissiveError, reset?: Reset): void

  /** Records have left the queue, or arrived. */
  protected onProgress(): void {
    this.session.notify()
  }

  /** Queues a record, and returns its place among the channel's. */
  protected enqueue(outgoing: Outgoing): number {
    const { packer } = this
    if (this.isLatest && packer.pop()) this.session.drop('superseded')
    packer.push(outgoing)
    while (!this.isReliable && packer.cost > QUEUE_LIMIT) this.#dropOldest('queue_full')
    this.#pumpSoon()
    return packer.pushed
  }

  /** Counts received bytes that wait for the application, or releases them. The node gets that much less credit. */
  protected keep(bytes: number): void {
    this.kept += bytes
    this.#hold(bytes)
    if (bytes < 0) this.#grant(false)
  }

  /** Sends what credit and the lane allow. */
  protected pump(): void {
    const { packer, lane } = this
    while (!this.error && packer.cost > 0 && this.#laneHasRoom()) {
      const now = performance.now()
      if ((packer.droppable?.expires ?? now) < now) this.#dropOldest('expired')
      else if (isAhead(this.#allowed, this.#sent)) this.#sendChunk(packer.cut(lane.chunkSize), now)
      else {
        if (lane.isLossy) this.#blockedTimer ??= setTimeout(() => this.#sendBlocked(), BLOCKED_INTERVAL)
        break
      }
    }
    this.onProgress()
  }

  readonly #pumpSoon = coalesced(() => this.pump())

  #laneHasRoom(): boolean {
    // Datagrams would overtake the header.
    if (this.lane.isLossy) return this.isAccepted && this.#inFlight.size < QUEUED_DATAGRAMS
    // Once TCP falls behind, unreliable messages wait here, where they can be dropped.
    const oldest = this.isReliable ? undefined : this.#inFlight.first
    const isBehind = oldest !== undefined && performance.now() - oldest > 2 * this.session.leastRtt + 100
    return this.#bytesInFlight < WINDOW && !isBehind
  }

  #sendChunk(chunk: Part[], now: number): void {
    const length = lengthOf(chunk)
    const { packed } = this.packer
    this.#sent = (this.#sent + length) >>> 0
    this.#bytesInFlight += length
    this.#inFlight.push(now)
    this.#send(Credit.Data, this.#sent, chunk, () => {
      this.#bytesInFlight -= length
      this.#inFlight.shift()
      if (!this.lane.isLossy) this.session.leastRtt = Math.min(this.session.leastRtt, performance.now() - now)
      this.arrived = packed
      this.#pumpSoon()
    })
  }

  #sendBlocked(): void {
    this.#blockedTimer = undefined
    if (!isAhead(this.#allowed, this.#sent)) this.#send(Credit.Blocked, this.#sent)
    this.pump()
  }

  #send(kind: Credit, total: number, chunk: Part[] = [], onDone?: () => void): void {
    const number = u32(this.#framesSent++)
    const numbers = [...(this.#seen ? number : []), ...(this.#hasOrder ? number : [])]
    const frame = [[...numbers, kind, ...u32(total)], ...chunk]
    this.lane.send(frame, onDone)
    if (this.#seen) this.lane.send(frame)
  }

  #dropOldest(reason: 'queue_full' | 'expired'): void {
    this.session.drop(reason)
    this.packer.shift()?.onDropped?.()
  }

  #isRepeat(seen: Set<number>, number: number): boolean {
    if (seen.has(number)) return true
    seen.add(number)
    const [oldest = 0] = seen
    if (seen.size > REPEAT_MEMORY) seen.delete(oldest)
    return false
  }

  #onChunk(chunk: Reader): void {
    const before = this.#unpacker.cost
    const records = this.#unpacker.read(chunk)
    this.#hold(this.#unpacker.cost - before)
    for (const record of records.flatMap(decodeRecords)) {
      if (!this.error) this.onRecord(record)
    }
  }

  #hold(bytes: number): void {
    if (this.session.hold(bytes) || bytes <= 0) return
    const detail = 'the client has no memory for what this channel has sent'
    this.reset({ reason: Reason.Limit, detail }, new MissiveError('limit', detail))
  }

  #grant(wasAsked: boolean): void {
    const grant = (this.#received + WINDOW - this.kept) >>> 0
    const gain = (grant - this.#granted) | 0
    if (this.error || (gain < WINDOW / 4 && !wasAsked)) return
    if (gain > 0) this.#granted = grant
    this.#send(Credit.Grant, this.#granted)
  }
}
