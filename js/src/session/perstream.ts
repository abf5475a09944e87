// Over WebTransport each channel has a stream. An unreliable one has only its headers there, and sends datagrams.

import { peerClosed, readUntil, streamPipe } from '../dial/pipe.js'
import { Deframer, delimited, join, Reader, uv, type Bytes } from '../wire/bytes.js'
import { Link } from '../wire/link.js'
import { StreamHeader } from '../wire/messages.js'
import { CHUNK_SIZE, type Lane, type Muxer, type MuxerOwner } from './muxer.js'

const MAX_HEADER = 4096
const MAX_DATAGRAM = 1100
/** The most that a channel's id, repeat, order and credit add to a chunk. */
const DATAGRAM_OVERHEAD = 21
/** How many ms a channel whose stream has ended unanswered waits to hear why. */
const REFUSAL_TIMEOUT = 10_000

type StreamPipe = ReturnType<typeof streamPipe>

/** Browsers follow different drafts. */
interface Datagrams {
  readable: ReadableStream<Uint8Array>
  writable: WritableStream<Bytes>
  createWritable?: () => WritableStream<Bytes>
  maxDatagramSize: number
  incomingHighWaterMark: number
  incomingMaxBufferedDatagrams?: number
}

export class PerStream implements Muxer {
  readonly #session: WebTransport
  readonly #datagrams: Datagrams
  readonly #datagramWriter: WritableStreamDefaultWriter<Bytes>
  readonly #links = new Set<Link>()
  readonly #owner: Promise<MuxerOwner>
  readonly #failure: Promise<never>
  #setOwner!: (owner: MuxerOwner) => void
  #fail!: (cause: unknown) => void

  constructor(session: WebTransport) {
    const datagrams = session.datagrams as Datagrams
    // By default a browser keeps one datagram for a busy page, and drops the rest.
    datagrams['incomingMaxBufferedDatagrams' in datagrams ? 'incomingMaxBufferedDatagrams' : 'incomingHighWaterMark'] = 256
    this.#session = session
    this.#datagrams = datagrams
    this.#datagramWriter = (datagrams.createWritable?.() ?? datagrams.writable).getWriter()
    this.#owner = new Promise((resolve) => (this.#setOwner = resolve))
    this.#failure = new Promise((_, reject) => (this.#fail = reject))
    this.#failure.catch(() => undefined) // run reports it
  }

  run(owner: MuxerOwner): Promise<never> {
    const streams = this.#session.incomingBidirectionalStreams as ReadableStream<WebTransportBidirectionalStream>
    this.#setOwner(owner)
    return Promise.race([
      this.#failure,
      forEach(streams, (stream) => void this.#accept(owner, streamPipe(stream)).catch(this.#fail)),
      forEach(this.#datagrams.readable, (datagram) => {
        const frame = new Reader(datagram)
        owner.onActivity()
        owner.onFrame(frame.uv(), frame, true)
      }),
    ])
  }

  open(id: number, unreliable: boolean): Lane {
    const opened = this.#session.createBidirectionalStream().then(streamPipe, (cause: unknown) => Promise.reject(peerClosed(cause)))
    const input = new Deframer()
    const [lane, link] = this.#laneOn(opened, input, id, unreliable)
    const follow = async () => {
      const [pipe, owner] = await Promise.all([opened, this.#owner])
      if (!(await readHeader(pipe, input))) {
        this.#links.delete(link)
        setTimeout(() => owner.onUnanswered(id), REFUSAL_TIMEOUT)
        return
      }
      owner.onAnswer(id)
      await this.#read(owner, pipe, input, link, id)
    }
    follow().catch(this.#fail)
    return lane
  }

  flush(): void {
    for (const link of this.#links) link.flush()
  }

  async #accept(owner: MuxerOwner, pipe: StreamPipe): Promise<void> {
    const input = new Deframer()
    const header = await readHeader(pipe, input)
    const id = header?.channel ?? 0
    let link: Link | undefined
    owner.onActivity()
    if (header) {
      owner.onOpen(id, header, (unreliable) => {
        const opened = this.#laneOn(Promise.resolve(pipe), input, id, unreliable)
        link = opened[1]
        return opened[0]
      })
    }
    if (link) return this.#read(owner, pipe, input, link, id)
    pipe.close()
    pipe.stopReading()
  }

  /** Passes on a stream's frames until it ends, and then ends our direction too. */
  async #read(owner: MuxerOwner, pipe: StreamPipe, input: Deframer, link: Link, id: number): Promise<void> {
    for (;;) {
      owner.onActivity()
      link.read((frame) => owner.onFrame(id, frame))
      const bytes = await pipe.read()
      if (!bytes) break
      input.push(bytes)
    }
    link.flush()
    this.#links.delete(link)
    queueMicrotask(() => pipe.close()) // after what the flush has queued
  }

  #laneOn(opened: Promise<StreamPipe>, input: Deframer, id: number, unreliable: boolean): [Lane, Link] {
    const whenOpen = (use: (pipe: StreamPipe) => void) => void opened.then(use, this.#fail)
    const write = (bytes: Bytes) => whenOpen((pipe) => pipe.write(bytes))
    const link = new Link(write, input)
    const prefix = uv(id)
    this.#links.add(link)
    const lane: Lane = {
      isLossy: unreliable,
      chunkSize: unreliable ? Math.min(MAX_DATAGRAM, this.#datagrams.maxDatagramSize) - DATAGRAM_OVERHEAD : CHUNK_SIZE,
      announce: (header) => write(delimited(StreamHeader.encode({ ...header, channel: id }))),
      send: (frame, onDone) => {
        if (unreliable) this.#datagramWriter.write(join([prefix, ...frame])).then(onDone, (cause: unknown) => this.#fail(peerClosed(cause)))
        else link.send(frame, onDone)
      },
      ping: () => link.ping(),
      close() {
        link.flush()
        whenOpen((pipe) => {
          pipe.close()
          pipe.stopReading()
        })
      },
    }
    return [lane, link]
  }
}

/** Gives nothing if the stream ends first, as a probe does, or if its header does not parse. */
const readHeader = (pipe: StreamPipe, input: Deframer): Promise<StreamHeader | undefined> =>
  readUntil(pipe, input, () => input.next(MAX_HEADER))
    .then((bytes) => StreamHeader.decode(bytes))
    .catch(() => undefined)

async function forEach<T>(stream: ReadableStream<T>, use: (value: T) => void): Promise<never> {
  for (const reader = stream.getReader(); ; ) {
    const { done, value } = await reader.read().catch((cause: unknown) => Promise.reject(peerClosed(cause)))
    if (done) throw peerClosed()
    use(value)
  }
}
