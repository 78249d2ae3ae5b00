package commitlog

import (
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const (
	// leastSpareBytes is what a Spare keeps beyond two copies of the largest file that it has seen.
	leastSpareBytes = 4 << 20
	spareStepBytes  = 16 << 10
	refillBytes     = 1 << 20
)

// Spare is a file that only takes up room. To delete messages, a little must be written first, so
// when a disk is full the file is cut by as much as such a write needs. It is given up in small
// steps because whatever filled the disk may take each. A nil Spare has no room to give.
type Spare struct {
	fs      vfs.FS
	path    string
	largest atomic.Int64 // of the files that may have to be replaced

	mu sync.Mutex
	// held is the file's size, and target what Refill last aimed at.
	held, target int64
}

// NewSpare returns the Spare in the file at path. [Spare.Refill] makes the file.
func NewSpare(fs vfs.FS, path string) *Spare { return &Spare{fs: fs, path: path} }

// IsFull reports whether err is for want of room on a disk.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Refill grows the file back, to at most limit bytes, as far as the disk has room.
func (s *Spare) Refill(limit int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target = min(leastSpareBytes+2*s.largest.Load(), limit)
	if s.held >= s.target {
		return nil
	}
	return ignoreFull(s.withFile(func(file vfs.File) error { return s.grow(file, s.target) }))
}

func (s *Spare) grow(file vfs.File, size int64) error {
	for step := int64(spareStepBytes); s.held < size; step = min(2*step, refillBytes) {
		noise := make([]byte, min(size-s.held, step))
		rand.Read(noise) // zeros take no room on a file system that compresses
		if err := file.WriteParts(s.held, noise); err != nil {
			return err
		}
		s.held += int64(len(noise))
	}
	return nil
}

func ignoreFull(err error) error {
	if IsFull(err) {
		return nil
	}
	return err
}

// Write calls write, which must be safe to repeat, until it has had room or the Spare is used up.
func (s *Spare) Write(write func() error) error { return s.spend(false, write) }

// spend is Write. With sparing it leaves half, for the writes that free space.
func (s *Spare) spend(sparing bool, write func() error) error {
	err := write()
	if s == nil || !IsFull(err) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var floor int64
	if sparing {
		floor = s.target / 2
	}
	failure := s.withFile(func(file vfs.File) error {
		before := s.held
		for step := int64(spareStepBytes); IsFull(err) && s.held > floor; step *= 2 {
			s.held = max(s.held-step, floor)
			if err := file.Truncate(s.held); err != nil {
				return err
			}
			// A journalling file system frees blocks only when it commits.
			if err := ignoreFull(file.Sync()); err != nil {
				return err
			}
			err = write()
		}
		return ignoreFull(s.grow(file, before)) // at once, before another program takes what is left over
	})
	return errors.Join(err, failure)
}

func (s *Spare) withFile(use func(vfs.File) error) error {
	file, err := s.fs.Open(s.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if s.held, err = file.Size(); err == nil {
		err = use(file)
	}
	return errors.Join(err, file.Close())
}

// expect notes the size of a file that may have to be replaced on a full disk.
func (s *Spare) expect(bytes int) {
	if s != nil && int64(bytes) > s.largest.Load() {
		s.largest.Store(int64(bytes)) // what loses a race is noted again at its next write
	}
}
