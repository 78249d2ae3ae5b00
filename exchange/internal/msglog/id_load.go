package msglog

import (
	"context"
	"slices"
	"sort"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// idLoader builds a new leader's table of IDs. Nobody else writes IDs meanwhile, or sees the table.
type idLoader struct {
	idKeeper
	table *ids.Table
	// exchange is the Exchange's ID, and keyParts the queue's setting.
	exchange int64
	keyParts int
	// unread has the indexes of the updates that are known and not yet read, in order.
	unread []int64
	// lost has the entries of the tail that a salvage could not read, without their data.
	lost []commitlog.Entry

	batch    keyedBatch
	batchIDs batchIDs
}

// load reads the table from the log. It waits for the repair of damage on its way, and so do all batches with IDs.
func (k idKeeper) load(ctx context.Context) error {
	k.mu.Lock()
	isLoaded, summary, end := k.hasIDTable(k.l), k.state.ids, k.state.Index+1
	loader := &idLoader{
		idKeeper: k, exchange: int64(k.settings.ID), keyParts: k.settings.Queue.Keyed.Parts, unread: slices.Clone(summary.Heads),
	}
	k.mu.Unlock()
	if isLoaded {
		return nil
	}
	loader.table = ids.NewTable()
	if summary.Tail != 0 {
		if err := k.scan(ctx, summary.Tail, end, loader.readTail); err != nil {
			return err
		}
	}
	tail := loader.table.TakeUnwritten()
	if err := loader.readChain(ctx, summary.From); err != nil {
		return err
	}
	if len(loader.lost) > 0 { // The chain may be broken, and so is replaced.
		tail = loader.dropLost()
	}
	if err := k.carry(ctx, loader.table, tail); err != nil {
		return err
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.l.ids.table = loader.table
	k.changed.Broadcast()
	change := ids.Change{From: loader.table.Oldest().Entry, EndsTail: true}
	return k.write(loader.table, ids.Update{Change: change, Keys: keyspace.All()})
}

// readTail takes the IDs from the messages of an entry. Their window begins anew, since no record has their time on the log's clock.
func (r *idLoader) readTail(e commitlog.Entry) error {
	if e.Type == replica.TypeLost {
		r.lost = append(r.lost, commitlog.Entry{Offset: e.Offset, Count: e.Count})
	}
	if e.Type != replica.TypeProposal {
		return nil
	}
	decoded, err := record.Decode(e.Data)
	if _, isUpdate := decoded.(record.IDs); isUpdate { // After a salvage, no other may name it.
		r.addUnread(int64(e.Index))
	}
	published, _ := publishedIn(decoded)
	if !published.HasIDs {
		return err
	}
	r.batch.scan(published.batch, r.keyParts)
	r.batchIDs.hash(&r.batch)
	place, now := ids.Place{Exchange: r.exchange}, r.idClock(r.l)
	for i, id := range r.batchIDs.all {
		if e.Count > 0 {
			place.Offset, place.Micros = e.Offset-e.Count+1+int64(i), e.Time
		}
		if id != (ids.ID{}) {
			r.table.Insert(id, place, now)
		}
	}
	r.l.ids.memory.Set(int(r.table.Bytes()))
	return nil
}

func (r *idLoader) addUnread(index int64) {
	if at, isKnown := slices.BinarySearch(r.unread, index); !isKnown {
		r.unread = slices.Insert(r.unread, at, index)
	}
}

// readChain reads the updates from the newest back to an index.
func (r *idLoader) readChain(ctx context.Context, from int64) error {
	keys, cost := keyspace.All(), int64(0)
	read := func(e commitlog.Entry) error {
		decoded, _ := record.Decode(e.Data) // Only one that a salvage has lost is no update.
		stored, isUpdate := decoded.(record.IDs)
		if !isUpdate {
			return nil
		}
		u, err := ids.ParseUpdate(stored.Update)
		cost -= ids.ReadCost(len(stored.Update))
		for _, b := range u.Blocks {
			b = b.Part(keys)
			b.Added, b.Record = min(b.Added, r.idClock(r.l)), ids.Location{Entry: int64(e.Index), Cost: cost}
			r.table.Add(b)
		}
		r.l.ids.memory.Set(int(r.table.Bytes()))
		keys = bsonproto.KeyRange{From: max(keys.From, u.Keys.From), To: min(keys.To, u.Keys.To)}
		for _, index := range u.Earlier {
			r.addUnread(index)
		}
		return err
	}
	for n := len(r.unread); from != 0 && n > 0 && r.unread[n-1] >= from; n = len(r.unread) {
		index := r.unread[n-1]
		r.unread = r.unread[:n-1]
		if err := r.scan(ctx, index, index+1, read); err != nil {
			return err
		}
	}
	return nil
}

// dropLost forgets the IDs of the lost messages, so that those can be published again. It returns all blocks.
func (r *idLoader) dropLost() []*ids.Block {
	blocks := r.table.Select(everyBlock)
	r.drop(r.table, blocks, func(_ ids.ID, p ids.Place) bool {
		i := sort.Search(len(r.lost), func(i int) bool { return r.lost[i].Offset >= p.Offset })
		return p.Exchange == r.exchange && i < len(r.lost) && r.lost[i].Offset-r.lost[i].Count < p.Offset
	})
	return blocks
}

func everyBlock(*ids.Block) bool { return true }

// idSalvage notes what a salvage meets on its way through a log, to tell the next leader where to look for IDs.
type idSalvage struct {
	// tailEnds has the indexes of the updates that end a tail.
	tailEnds []int64
	lastLost int64
}

func (v *idSalvage) see(e commitlog.Entry) {
	switch {
	case e.Type == replica.TypeLost:
		v.lastLost = int64(e.Index)
	case e.Type == replica.TypeProposal && e.Count == 0:
		decoded, _ := record.Decode(e.Data) // If the state needs the record, the salvage meets the error again.
		stored, _ := decoded.(record.IDs)
		if change, err := ids.ParseChange(stored.Update); err == nil && change.EndsTail {
			v.tailEnds = append(v.tailEnds, int64(e.Index))
		}
	}
}

// extendTail has the next leader read all batches whose IDs may count, if one of them or an update is lost.
func (v *idSalvage) extendTail(summary *ids.Summary, base commitlog.Point) {
	start := int64(base.Index) + 1
	if n, _ := slices.BinarySearch(v.tailEnds, oldestOf(summary.From, summary.Tail)); n > 0 {
		start = v.tailEnds[n-1] + 1
	}
	if !summary.IsEmpty() && v.lastLost >= start {
		summary.Tail, summary.TailOffset = start, base.Offset
	}
}
