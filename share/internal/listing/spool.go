package listing

import (
	"bytes"
	"os"
)

// spoolMemory is the most that a spool keeps in memory.
const spoolMemory = 4 << 20

// A spool holds the bytes appended to it: the latest in memory, and the rest in a temporary file.
// Once the writes are over, reads may be concurrent.
type spool struct {
	dir     string
	file    *os.File // nil until memory overflows
	named   bool     // the file could not be removed while open
	spilled int64
	tail    []byte
}

func (s *spool) size() int64 { return s.spilled + int64(len(s.tail)) }

func (s *spool) Write(b []byte) (int, error) {
	if len(s.tail)+len(b) > spoolMemory {
		if err := s.spill(); err != nil {
			return 0, err
		}
	}
	s.tail = append(s.tail, b...)
	return len(b), nil
}

func (s *spool) spill() (err error) {
	if s.file == nil {
		s.file, err = os.CreateTemp(s.dir, PartialPrefix+"*"+PartialSuffix)
		if err != nil {
			return err
		}
		s.named = os.Remove(s.file.Name()) != nil // at once, so that a kill leaves nothing
	}
	if _, err := s.file.Write(s.tail); err != nil {
		return err
	}
	s.spilled += int64(len(s.tail))
	s.tail = s.tail[:0]
	return nil
}

func (s *spool) ReadAt(b []byte, offset int64) (n int, err error) {
	if offset < s.spilled {
		n, err = s.file.ReadAt(b[:min(int64(len(b)), s.spilled-offset)], offset)
		if err != nil || n == len(b) {
			return n, err
		}
	}
	more, err := bytes.NewReader(s.tail).ReadAt(b[n:], offset+int64(n)-s.spilled)
	return n + more, err
}

func (s *spool) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if s.named {
		return os.Remove(s.file.Name())
	}
	return err
}
