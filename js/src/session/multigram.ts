import { peerClosed, type Pipe } from '../dial/pipe.js'
import { delimited, uv, type Deframer, type Reader } from '../wire/bytes.js'
import { Link } from '../wire/link.js'
import { StreamHeader } from '../wire/messages.js'
import { CHUNK_SIZE, type Lane, type Muxer, type MuxerOwner } from './muxer.js'

/** All channels on one byte stream. Each frame begins with its channel's id, and a bit for a header. */
export class Multigram implements Muxer {
  readonly #pipe: Pipe
  readonly #input: Deframer
  readonly #link: Link

  constructor(pipe: Pipe, input: Deframer) {
    this.#pipe = pipe
    this.#input = input
    this.#link = new Link((bytes) => pipe.write(bytes), input)
  }

  async run(owner: MuxerOwner): Promise<never> {
    for (;;) {
      this.#link.read((frame) => this.#onFrame(owner, frame))
      const bytes = await this.#pipe.read()
      if (!bytes) throw peerClosed()
      owner.onActivity()
      this.#input.push(bytes)
    }
  }

  open(id: number): Lane {
    const link = this.#link
    const prefix = uv(id * 2)
    return {
      isLossy: false,
      chunkSize: CHUNK_SIZE,
      announce: (header) => link.send([uv(id * 2 + 1), delimited(StreamHeader.encode(header))]),
      send: (frame, onDone) => link.send([prefix, ...frame], onDone),
      ping: () => link.ping(),
      close: () => undefined,
    }
  }

  flush(): void {
    this.#link.flush()
  }

  #onFrame(owner: MuxerOwner, frame: Reader): void {
    const prefix = frame.uv()
    const id = Math.floor(prefix / 2)
    if (prefix % 2 === 1) {
      const header = StreamHeader.decode(frame.take(frame.uv()))
      if (header.isResponse) owner.onAnswer(id)
      else owner.onOpen(id, header, () => this.open(id))
      if (frame.left === 0) return
    }
    owner.onFrame(id, frame)
  }
}
