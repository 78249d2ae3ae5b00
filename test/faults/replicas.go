package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	definitions "github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	segmentPattern     = "*.seg"
	segmentHeaderBytes = 52
	entryHeaderBytes   = 56
)

// definition returns the newest description of a queue that any host has saved.
func (c *cluster) definition(name string) (newest definitions.Queue, _ error) {
	for _, saved := range c.glob("queues", "*", "queue.bson") {
		var q definitions.Queue
		data, err := saved.read()
		if err == nil {
			err = bsonproto.Unmarshal(data, &q)
		}
		if err != nil {
			return newest, err
		}
		if q.Name == name && q.Revision > newest.Revision {
			newest = q
		}
	}
	if newest.ID == "" {
		return newest, errors.New("no host has the queue")
	}
	return newest, nil
}

// replicaDirs returns the directories of each Exchange's voting replicas, by its epoch, and fails if one
// is missing.
func (c *cluster) replicaDirs(queue string) (map[int64][]file, error) {
	q, err := c.definition(queue)
	if err != nil {
		return nil, err
	}
	dirs := map[int64][]file{}
	for _, x := range q.Exchanges {
		for _, r := range x.Replicas {
			if !r.Voter {
				continue
			}
			found := c.glob("queues", q.ID, strconv.FormatInt(r.Member, 10))
			if len(found) != 1 {
				return nil, fmt.Errorf("the member %d of the Exchange %d is on %d hosts", r.Member, x.ID, len(found))
			}
			dirs[x.Epoch] = append(dirs[x.Epoch], found[0])
		}
	}
	return dirs, nil
}

// awaitTrim keeps even the shortest run going until a segment of messages has been deleted.
func (c *cluster) awaitTrim() {
	c.await("retention has dropped a segment", func(context.Context) error {
		if slices.ContainsFunc(c.glob("queues", "*", "*"), startsLate) {
			return nil
		}
		return errors.New("every replica has its first")
	})
}

// startsLate reports whether the header of a log's oldest segment says that messages came before it.
func startsLate(dir file) bool {
	const offsetField = 32
	segments := dir.glob(segmentPattern)
	if len(segments) == 0 {
		return false
	}
	field, err := segments[0].readAt(offsetField, 8)
	return err == nil && len(field) == 8 && binary.LittleEndian.Uint64(field) > 0
}

// awaitFollowers gives each replica the time to catch up and to be trimmed, before the logs are compared.
func (c *cluster) awaitFollowers() {
	err := c.poll(15*time.Second, "all replicas have caught up", func(context.Context) error {
		groups, err := c.replicaDirs(queueName)
		for _, dirs := range groups {
			err = errors.Join(err, c.checkCaughtUp(dirs))
		}
		return err
	})
	if err != nil {
		c.Logf("%v", err) // The checker says whether they really differ.
	}
}

func (c *cluster) checkCaughtUp(dirs []file) error {
	var first []byte
	for i, dir := range dirs {
		size, end, err := measureLog(dir)
		if i == 0 {
			first = end
		}
		switch {
		case err != nil:
			return err
		case size > c.Unit.mostStored():
			return fmt.Errorf("%s holds %d bytes of messages", dir, size)
		case !bytes.Equal(end, first):
			return fmt.Errorf("%s and %s end differently", dirs[0], dir)
		}
	}
	return nil
}

// measureLog returns the room that a log's messages take, and its last bytes, without opening it under roqd.
func measureLog(dir file) (size int64, end []byte, _ error) {
	for _, segment := range dir.glob(segmentPattern) {
		data, err := segment.read()
		if err != nil {
			return 0, nil, err
		}
		entries := data[min(segmentHeaderBytes, len(data)):]
		if len(entries) >= entryHeaderBytes {
			end = entries[len(entries)-entryHeaderBytes:]
		}
		size += messageBytes(entries)
	}
	return size, end, nil
}

// messageBytes sums a segment's entries that hold messages.
func messageBytes(entries []byte) (size int64) {
	const countField, lengthField, checksumField = 32, 44, 52
	// A trim leaves zeros, and the first entry's index may begin with some too.
	entries = entries[max(len(entries)-len(bytes.TrimLeft(entries, "\x00"))-7, 0):]
	for table := crc32.MakeTable(crc32.Castagnoli); len(entries) >= entryHeaderBytes; {
		length := 1
		if crc32.Checksum(entries[:checksumField], table) == binary.LittleEndian.Uint32(entries[checksumField:]) {
			length = min(entryHeaderBytes+int(binary.LittleEndian.Uint32(entries[lengthField:])), len(entries))
			if binary.LittleEndian.Uint64(entries[countField:]) > 0 {
				size += int64(length)
			}
		}
		entries = entries[length:]
	}
	return size
}

// readReplicas returns what the disks of a stopped cluster hold, by the epoch of each Exchange.
func (c *cluster) readReplicas() map[int64][]replicaLog {
	groups, err := c.replicaDirs(queueName)
	c.must(err)
	logs := map[int64][]replicaLog{}
	for epoch, dirs := range groups {
		for _, dir := range dirs {
			logs[epoch] = append(logs[epoch], c.readLog(dir))
		}
	}
	return logs
}

func (c *cluster) readLog(dir file) replicaLog {
	l, err := commitlog.Open(dir.path, commitlog.Options{FS: dir.fs()})
	c.must(err)
	c.scope.Defer(l.Close)
	r := replicaLog{Dir: dir.String(), Segments: len(dir.glob(segmentPattern)), Base: entry{Index: l.Base().Index, Offset: l.Base().Offset}}
	for next, end := l.Base().Index+1, l.Last().Index+1; next < end; {
		entries, err := l.Read(next, end, 1<<20)
		c.must(err)
		for _, e := range entries {
			size := int64(entryHeaderBytes + len(e.Data))
			r.Entries = append(r.Entries, entry{e.Index, e.Term, e.Type, e.Count, e.Offset, size, crc32.ChecksumIEEE(e.Data)})
			next++
		}
	}
	return r
}
