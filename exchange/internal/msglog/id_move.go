package msglog

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file is how IDs follow their keys to another Exchange. A move takes no notice of the bound on their memory.

type idCopier struct {
	idKeeper
	keys bsonproto.KeyRange
	// sent is the highest serial number of the blocks that are copied.
	sent int64
}

func (k idKeeper) newCopier(keys bsonproto.KeyRange) tableCopier {
	return &idCopier{idKeeper: k, keys: keys}
}

func (*idCopier) close() {}

// copy sends each piece as an [ids.Update], whose clock tells the age of its blocks.
func (c *idCopier) copy(ctx context.Context, send func([]byte) error) error {
	runs, err := c.takeNew(ctx)
	for i := 0; i < len(runs) && err == nil && movesCopyIDs; i++ {
		c.mu.Lock()
		piece := ids.Update{Change: ids.Change{Clock: c.idClock(c.l)}}
		for _, b := range runs[i] {
			if part := b.Part(c.keys); part.Len() > 0 {
				piece.Blocks = append(piece.Blocks, part)
			}
		}
		c.mu.Unlock()
		if len(piece.Blocks) > 0 {
			err = send(piece.Encode())
		}
	}
	return err
}

// takeNew returns the blocks that have come since the last call, once their messages in the range are stored.
func (c *idCopier) takeNew(ctx context.Context) (runs [][]*ids.Block, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.awaitIDTable(ctx, c.l); err != nil {
		return nil, err
	}
	table := c.l.ids.table
	last := table.CloseBlock()
	runs, c.sent = ids.Pack(table.Select(func(b *ids.Block) bool { return b.Serial() > c.sent })), last
	if len(runs) > 0 && c.state.home().Keys.Covers(c.keys) { // After the handover, all of them are.
		err = c.barrier(ctx, c.l)
	}
	return runs, err
}

// receive does not count the time that the piece took to arrive, so no window ends early.
func (k idKeeper) receive(ctx context.Context, piece []byte) error {
	theirs, err := ids.ParseUpdate(piece)
	if err == nil {
		err = k.replica.AwaitCapacity(ctx, k.l.id)
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.awaitIDTable(ctx, k.l); err != nil {
		return err
	}
	table, shift := k.l.ids.table, k.idClock(k.l)-theirs.Clock
	for _, b := range theirs.Blocks {
		b.Added += shift
		table.Add(b)
	}
	k.l.ids.memory.Set(int(table.Bytes()))
	return k.write(table, ids.Update{Keys: keyspace.All(), Blocks: theirs.Blocks})
}

func (k idKeeper) keepOnly(ctx context.Context, keys bsonproto.KeyRange) error {
	k.mu.Lock()
	if err := k.awaitIDTable(ctx, k.l); err != nil {
		k.mu.Unlock()
		return err
	}
	table := k.l.ids.table
	blocks := table.Select(everyBlock)
	k.mu.Unlock()
	if k.drop(table, blocks, func(id ids.ID, _ ids.Place) bool { return !keys.Contains(id.Point()) }) == 0 {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.writeTail(keys)
}
