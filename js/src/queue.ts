/** First in, first out. An array's shift would move all the rest, once it is long. */
export class Queue<T> {
  #items: (T | undefined)[] = []
  #head = 0

  get first(): T | undefined {
    return this.#items[this.#head]
  }

  get size(): number {
    return this.#items.length - this.#head
  }

  push(item: T): void {
    this.#items.push(item)
  }

  pop(): T | undefined {
    return this.size > 0 ? this.#items.pop() : undefined
  }

  shift(): T | undefined {
    const item = this.first
    this.#items[this.#head++] = undefined
    if (this.#head >= this.size) {
      this.#items = this.#items.slice(this.#head)
      this.#head = 0
    }
    return item
  }
}
