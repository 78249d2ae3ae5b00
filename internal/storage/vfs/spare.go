package vfs

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

const (
	// minSpareBytes is what a Spare keeps beyond two copies of the largest file that it has seen.
	minSpareBytes  = 4 << 20
	spareStepBytes = 16 << 10
	refillEvery    = 250 * time.Millisecond
	refillBytes    = 1 << 20
)

// Spare is a file that only takes up room on a disk. To delete messages, a little must be written first, so on a
// full disk the file is shortened by as much as such a write needs. It shrinks in small steps, because whatever
// filled the disk may take the room that each step frees. A nil Spare has no room to give.
type Spare struct {
	fs      FS
	path    string
	largest atomic.Int64  // the size of the largest file that may have to be replaced
	short   notify.Signal // notified when the file may be smaller than it should be

	mu sync.Mutex
	// size is the file's size, and target is the size that Refill last aimed at.
	size, target int64
}

// NewSpare returns the Spare in the file at path. [Spare.Refill] makes the file.
func NewSpare(fsys FS, path string) *Spare {
	return &Spare{fs: fsys, path: path, short: notify.NewSignal()}
}

// isFull reports whether err means that a disk or a quota is used up.
func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Keep calls Refill at once, and again whenever the file is too small, until ctx ends or the disk fails.
func (s *Spare) Keep(ctx context.Context, limit int64) error {
	for {
		if err := s.Refill(limit); err != nil || clock.Sleep(ctx, refillEvery) != nil {
			return err
		}
		if !s.short.Wait(ctx) {
			return nil
		}
	}
}

// Refill grows the file back, to at most limit bytes, as far as the disk has room.
func (s *Spare) Refill(limit int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target = min(minSpareBytes+2*s.largest.Load(), limit)
	if s.size >= s.target {
		return nil
	}
	return ignoreFull(s.withFile(func(file File) error { return s.grow(file, s.target) }))
}

// grow appends random bytes, because zeros would take no room on a file system that compresses.
func (s *Spare) grow(file File, to int64) error {
	var seed [32]byte
	cryptorand.Read(seed[:])
	random, buffer := rand.NewChaCha8(seed), make([]byte, min(max(to-s.size, 0), refillBytes))
	for step := int64(spareStepBytes); s.size < to; step = min(2*step, refillBytes) {
		noise := buffer[:min(to-s.size, step)]
		_, _ = random.Read(noise) // It never fails.
		if err := file.WriteParts(s.size, noise); err != nil {
			return err
		}
		s.size += int64(len(noise))
	}
	return nil
}

func ignoreFull(err error) error {
	if isFull(err) {
		return nil
	}
	return err
}

// RetryIfFull calls write, which must be safe to repeat. While that fails on a full disk, it frees some of the spare
// room and calls write again.
func (s *Spare) RetryIfFull(write func() error) error { return s.retry(false, write) }

// RetryIfFullKeepingHalf is [Spare.RetryIfFull], but leaves half of the spare room for the writes that free space.
func (s *Spare) RetryIfFullKeepingHalf(write func() error) error { return s.retry(true, write) }

func (s *Spare) retry(keepHalf bool, write func() error) error {
	err := write()
	if s == nil || !isFull(err) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var floor int64
	if keepHalf {
		floor = s.target / 2
	}
	failure := s.withFile(func(file File) error {
		before := s.size
		for step := int64(spareStepBytes); isFull(err) && s.size > floor; step *= 2 {
			s.size = max(s.size-step, floor)
			if err := file.Truncate(s.size); err != nil {
				return err
			}
			// A journalling file system frees blocks only when it commits.
			if err := ignoreFull(file.Sync()); err != nil {
				return err
			}
			err = write()
		}
		// The room that is left over is taken back at once, before another program can take it.
		return ignoreFull(s.grow(file, before))
	})
	return errors.Join(err, failure)
}

// withFile calls use to change the file's size. Keep then looks at whether the file needs a refill.
func (s *Spare) withFile(use func(File) error) error {
	defer s.short.Notify()
	file, err := s.fs.Open(s.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	s.size, err = file.Size()
	if err == nil {
		err = use(file)
	}
	return errors.Join(err, file.Close())
}

// Expect notes the size of a file that may have to be replaced on a full disk.
func (s *Spare) Expect(bytes int) {
	if s != nil && int64(bytes) > s.largest.Load() {
		s.largest.Store(int64(bytes)) // A size that loses a race is noted again when its file is next written.
		s.short.Notify()
	}
}
