package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

// damage is a flipped bit in a file.
type damage struct {
	file
	// before and after are the bytes from start on, up to and including the one that was changed.
	start         int64
	before, after []byte
	// skipVerify is set if the scrub must find the damage by itself, or the queue has been verified already.
	skipVerify bool
}

// flipBit damages a segment. In an active one it keeps to the first half, which has long been synced, so
// roqd must never mistake the damage for a torn tail. It writes in place, since roqd may have the file open.
func flipBit(segment file, closed bool, choice int) (*damage, error) {
	data, err := segment.read()
	if err != nil {
		return nil, err
	}
	if len(data) < segmentHeaderBytes {
		return nil, fmt.Errorf("%s has no header yet: %w", segment, fs.ErrNotExist)
	}
	at, bit := chooseBit(data, closed, choice)
	start := max(at-63, 0)
	d := &damage{file: segment, start: int64(start), before: slices.Clone(data[start : at+1])}
	data[at] ^= 1 << bit
	d.after = slices.Clone(data[start : at+1])
	opened, err := segment.fs().Open(segment.path, os.O_WRONLY)
	if err != nil {
		return nil, err
	}
	return d, errors.Join(opened.WriteParts(int64(at), data[at:at+1]), opened.Sync(), opened.Close())
}

// chooseBit passes over the zeros that a trim has left at the start. Nearly all bytes are payload, so
// one time in three it keeps to the first few, where the headers are.
func chooseBit(segment []byte, closed bool, choice int) (at, bit int) {
	entries := len(bytes.TrimLeft(segment[segmentHeaderBytes:], "\x00"))
	trimmed := len(segment) - segmentHeaderBytes - entries
	if !closed {
		entries /= 2
	}
	if choice%3 == 0 {
		entries = min(entries, 2*entryHeaderBytes)
	}
	choice /= 3
	at = choice / 8 % (segmentHeaderBytes + entries)
	if at >= segmentHeaderBytes {
		at += trimmed
	}
	return at, choice % 8
}

// outcome says how the damage has gone, or fails if it is still there.
func (d *damage) outcome() (string, error) {
	data, err := d.readAt(d.start, len(d.after))
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case bytes.Equal(data, d.after):
		return "", fmt.Errorf("%s is still damaged", d.file)
	case bytes.Equal(data, d.before):
		return "repaired in place", nil
	}
	return "deleted", nil
}

// flipAny damages any log of a host that is down, the GCM's too.
func (in *injector) flipAny(h Host, choice int) {
	segments := append(dataDir(h).glob("queues", "*", "*", segmentPattern), dataDir(h).glob("gcm", "*", segmentPattern)...)
	err := fs.ErrNotExist
	if len(segments) > 0 {
		in.flipped, err = flipBit(segments[choice%len(segments)], false, choice/len(segments))
	}
	if errors.Is(err, fs.ErrNotExist) {
		in.Logf("  there is no log to damage, so this is only a kill")
		return
	}
	in.must(err)
}

// target is a closed segment, and the hosts of its Exchange's other replicas.
type target struct {
	segment file
	others  []Host
}

// targets has a segment for each replica that leads, or for each that does not.
func (c *cluster) targets(q bsonproto.Queue, leaders bool) (all []target, _ error) {
	groups, err := c.replicaDirs(queueName)
	if err != nil {
		return nil, err
	}
	for _, x := range q.Exchanges {
		for _, dir := range groups[x.Epoch] {
			others := slices.DeleteFunc(c.without(dir.host), func(other Host) bool {
				return !slices.ContainsFunc(x.Replicas, func(r bsonproto.Replica) bool { return r.Host == other.IP() })
			})
			// The oldest segment is spared if there is another, since retention is about to take it.
			segments := dir.glob(segmentPattern)
			if len(segments) > 1 && len(others) > 0 && (dir.host.IP() == x.Host) == leaders {
				all = append(all, target{segments[min(1, len(segments)-2)], others})
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("no replica has one")
	}
	return all, nil
}

// damageOld flips a bit in a closed segment of the queue, once all earlier damage is repaired. No
// bulk messages are sent until it has gone, or else retention would delete it before the repair.
func (in *injector) damageOld(f fault) {
	in.awaitHealed()
	var t target
	in.awaitWithQueue("a closed segment is damaged", func(_ context.Context, q bsonproto.Queue) error {
		all, err := in.targets(q, f.kind == damageLeader || f.kind == damageAndWipe)
		if err != nil {
			return err
		}
		t = all[f.choice%len(all)]
		in.flipped, err = flipBit(t.segment, true, f.choice/len(all))
		return err
	})
	in.bulkPaused.set(true)
	in.Logf("  near byte %d of %v", in.flipped.start, t.segment)
	switch f.kind {
	case damageLeader:
		in.replayNow()
	case damageAndRestart:
		in.flipped.skipVerify = true // The first scrub comes soon after a start.
		in.killAndStart(t.segment.host)
	case damageAndWipe:
		other := t.others[f.order[0]%len(t.others)]
		in.Logf("  wiping %s", other.IP())
		in.whileDead(func() { in.wipe(other) }, other)
	default:
	}
}

// checkRepaired fails if a healthy cluster still has the damage. The next scrub may be minutes away, so it
// has the queues verified if nothing has read the damage.
func (in *injector) checkRepaired(ctx context.Context) error {
	err := in.noteRepair()
	if err != nil && !in.flipped.skipVerify {
		in.Logf("  nothing has read the damage, so the queues are verified")
		_, verifyErr := in.client.VerifyQueue(ctx, queueName)
		_, deadErr := in.client.VerifyQueue(ctx, deadQueueName)
		in.flipped.skipVerify = verifyErr == nil && deadErr == nil
		return errors.Join(err, verifyErr, deadErr)
	}
	return err
}

// noteRepair fails if the last damage is still there.
func (in *injector) noteRepair() error {
	if in.flipped == nil {
		return nil
	}
	how, err := in.flipped.outcome()
	if err != nil {
		return err
	}
	in.Logf("  the damage was %s", how)
	in.flipped = nil
	in.bulkPaused.set(false)
	return nil
}
