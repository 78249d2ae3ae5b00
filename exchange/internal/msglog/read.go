package msglog

import (
	"cmp"
	"context"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// This file has the reads of the log that the leader makes for itself.

// withRead calls read once there is memory for a read of the log and so many more bytes. If that meets a hole, it waits
// for the repair, and calls read again.
func (s *Store) withRead(ctx context.Context, moreBytes int, read func() error) error {
	lease := s.config.Memory.Pool(memory.Scratch).Lease()
	defer lease.Release()
	for {
		if err := cmp.Or(ctx.Err(), lease.Wait(ctx, s.ReadCost()+moreBytes)); err != nil {
			return err
		}
		err := read()
		if !commitlog.IsHole(err) {
			return err
		}
		lease.Release()
		s.replica.AwaitRepair(ctx, err)
	}
}

// scan calls use with each entry from one index up to another, until that fails.
func (s *Store) scan(ctx context.Context, from, end int64, use func(commitlog.Entry) error) (err error) {
	for next := max(uint64(from), s.log.Base().Index+1); next < uint64(end) && err == nil; {
		err = s.withRead(ctx, 0, func() error {
			entries, err := s.log.Read(next, uint64(end), readSize)
			if err != nil {
				return err
			}
			for _, e := range entries {
				if err := use(e); err != nil {
					return err
				}
				next++
			}
			return nil
		})
	}
	return err
}

// readEntries reads the entries that some items lie in, and calls use with each and the span of its items. The items
// are in the log's order, and entryOf gives an item's index. Entries that lie close together take one read.
func (s *Store) readEntries(items int, entryOf func(item int) int64, use func(e commitlog.Entry, from, to int) error) error {
	// To begin a read costs about as much as to pass over seekBytes.
	const seekBytes, maxLookAhead = 32 << 10, 1024
	for next, maxSkipped := 0, int64(4); next < items; {
		last := entryOf(next)
		for i := next; i < min(items, next+maxLookAhead) && entryOf(i) <= last+maxSkipped+1; i++ {
			last = entryOf(i)
		}
		entries, err := s.log.Read(uint64(entryOf(next)), uint64(last)+1, readSize)
		if err != nil {
			return err
		}
		bytes := 0
		for _, e := range entries {
			from := next
			for next < items && entryOf(next) == int64(e.Index) {
				next++
			}
			if next > from {
				if err := use(e, from, next); err != nil {
					return err
				}
			}
			bytes += e.StoredBytes()
		}
		maxSkipped = int64(seekBytes * len(entries) / bytes)
	}
	return nil
}

func sizeOf[M interface{ Size() int }](messages []M) (bytes int) {
	for _, m := range messages {
		bytes += m.Size()
	}
	return bytes
}
