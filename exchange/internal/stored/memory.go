package stored

import (
	"context"

	"github.com/roq-go/roq/internal/memory"
)

// tightReadSize replaces readSize while memory is short.
const tightReadSize = 64 << 10

// cursorMemory is what a cursor's records take of the budget.
type cursorMemory struct {
	// scratch covers a read, whose size is known only afterwards. No holder of it waits for a peer, so
	// readers that have stalled hold no other reader's small records up.
	scratch memory.Lease
	// large covers a large record, in the pool where that will stay.
	large memory.Lease
	// need is the size of the next record, if a read has had to put it back.
	need int
	// holds is set while the leases cover records that were returned.
	holds bool
}

// newCursor returns a cursor whose large records go to a pool.
func (s *Store) newCursor(offset int64, pool *memory.Pool) *Cursor {
	c := &Cursor{store: s, Offset: offset}
	c.scratch, c.large = s.memory.Pool(memory.Scratch).Lease(), pool.Lease()
	return c
}

// Done gives back the memory of the last records, which the caller has passed on or counted
// elsewhere by now. A cursor that waits for memory stays in line.
func (c *Cursor) Done() {
	if c.holds {
		c.Close()
	}
}

// Close gives back all that the cursor has of the budget. It can still be read afterwards.
func (c *Cursor) Close() {
	c.holds = false
	c.scratch.Release()
	c.large.Release()
}

// readCost bounds what one read holds at a time: its records, and an entry that it passes over.
func (s *Store) readCost() int {
	if largest := s.Largest(); largest > memory.Large {
		return 2 * largest
	}
	return memory.Large
}

// readWithin is read, once there is memory. If ctx ends first it reads nothing, and keeps its place in line.
func (c *Cursor) readWithin(ctx context.Context, dst []Record, end uint64) ([]Record, error) {
	for c.index == 0 || c.index < end {
		if c.large.Wait(ctx, c.need) != nil || c.scratch.Wait(ctx, c.store.readCost()) != nil {
			return dst, nil //nolint:nilerr // The caller looks at ctx.
		}
		size := readSize
		if c.store.memory.Tight() {
			size = tightReadSize
		}
		offset, index, had := c.Offset, c.index, len(dst)
		read, err := c.read(dst, end, size)
		if err != nil {
			c.need = 0
			c.Close()
			return read, err
		}
		need := 0
		if len(read) > had {
			need = len(read[had].Body) // A large record comes alone, since it is more than one read takes.
		}
		if need <= memory.Large || c.large.Try(need) {
			c.need, c.holds = 0, true
			return read, nil
		}
		clear(read[had:])
		c.Offset, c.index, c.need = offset, index, need
		c.scratch.Release()
	}
	return dst, nil
}

// withScratch runs a search of the log, which reads entries on its way.
func (s *Store) withScratch(ctx context.Context, search func() error) error {
	lease := s.memory.Pool(memory.Scratch).Lease()
	defer lease.Release()
	if err := lease.Wait(ctx, s.readCost()); err != nil {
		return err
	}
	return search()
}

// awaitStoring returns the lease for a batch on its way into the log.
func (s *Store) awaitStoring(ctx context.Context, body []byte) (*memory.Lease, error) {
	lease := new(s.memory.Pool(memory.Storing).Lease())
	if err := lease.Wait(ctx, len(body)); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

// releaseStored frees the memory of the term's oldest batches.
func (t *term) releaseStored(batches int) {
	for _, lease := range t.storing[:batches] {
		lease.Release()
	}
	t.storing = t.storing[batches:]
}
