package books

// A Handle lets a public type carry Books without showing them: embedded, it adds no
// exported field or method, yet [Of] finds it.
type Handle struct{ books *Books }

// Handle returns a Handle on b.
func (b *Books) Handle() Handle { return Handle{b} }

func (h Handle) held() *Books { return h.books }

// Of returns the Books of a value that embeds a Handle.
func Of(holder interface{ held() *Books }) *Books { return holder.held() }
