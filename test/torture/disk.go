package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/roq-go/roq/bsonproto"
	definitions "github.com/roq-go/roq/internal/protocol/cluster"
	storage "github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	segmentPattern     = "*.seg"
	segmentHeaderBytes = 52
	entryHeaderBytes   = 56
)

// glob is for fixed patterns, which cannot be malformed.
func glob(parts ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(parts...)) // its only error is a malformed pattern
	return paths
}

// readAt returns fewer bytes than size if the file ends before.
func readAt(path string, start int64, size int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, start, int64(size)))
}

// definition returns the newest description of the queue that any host has saved.
func (c *cluster) definition() (newest definitions.Queue, _ error) {
	for _, h := range c.hosts {
		for _, path := range glob(h.dataDir, "queues", "*", "queue.bson") {
			var q definitions.Queue
			data, err := os.ReadFile(path)
			if err == nil {
				err = bsonproto.Unmarshal(data, &q)
			}
			if err != nil {
				return newest, err
			}
			if q.Name == queueName && q.Revision > newest.Revision {
				newest = q
			}
		}
	}
	if newest.ID == "" {
		return newest, errors.New("no host has the queue")
	}
	return newest, nil
}

// replicaDirs returns the directories of each Exchange's voting replicas, by its epoch, and fails if one
// is missing.
func (c *cluster) replicaDirs() (map[int64][]string, error) {
	q, err := c.definition()
	if err != nil {
		return nil, err
	}
	dirs := map[int64][]string{}
	for _, x := range q.Exchanges {
		for _, r := range x.Replicas {
			if !r.Voter {
				continue
			}
			var found []string
			for _, h := range c.hosts {
				found = append(found, glob(h.dataDir, "queues", q.ID, strconv.FormatInt(r.Member, 10))...)
			}
			if len(found) != 1 {
				return nil, fmt.Errorf("the member %d of the Exchange %d is on %d hosts", r.Member, x.ID, len(found))
			}
			dirs[x.Epoch] = append(dirs[x.Epoch], found[0])
		}
	}
	return dirs, nil
}

// awaitTrim keeps even the shortest run going until a segment of messages has been deleted.
func (c *cluster) awaitTrim(ctx context.Context) error {
	return await(ctx, "retention has dropped a segment", func(context.Context) error {
		for _, h := range c.hosts {
			for _, dir := range glob(h.dataDir, "queues", "*", "*") {
				if startsLate(dir) {
					return nil
				}
			}
		}
		return errors.New("every replica has its first")
	})
}

// startsLate reports whether the header of a log's oldest segment says that messages came before it.
func startsLate(dir string) bool {
	const offsetField = 32
	segments := glob(dir, segmentPattern)
	if len(segments) == 0 {
		return false
	}
	field, err := readAt(segments[0], offsetField, 8)
	return err == nil && len(field) == 8 && binary.LittleEndian.Uint64(field) > 0
}

// awaitFollowers gives each replica the time to catch up and to be trimmed, before the logs are compared.
func (c *cluster) awaitFollowers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	err := await(ctx, "all replicas have settled", func(context.Context) error {
		groups, err := c.replicaDirs()
		for _, dirs := range groups {
			err = errors.Join(err, checkSettled(dirs))
		}
		return err
	})
	if err != nil {
		log.Print(err) // the checker says whether they really differ
	}
}

func checkSettled(dirs []string) error {
	var first []byte
	for i, dir := range dirs {
		size, end, err := measureLog(dir)
		if i == 0 {
			first = end
		}
		switch {
		case err != nil:
			return err
		case size > mostStoredBytes:
			return fmt.Errorf("%s holds %d bytes", dir, size)
		case !bytes.Equal(end, first):
			return fmt.Errorf("%s and %s end differently", dirs[0], dir)
		}
	}
	return nil
}

// measureLog returns the room that a log takes, and its last bytes, without opening it under roqd.
func measureLog(dir string) (size int64, end []byte, _ error) {
	for _, path := range glob(dir, segmentPattern) {
		var info syscall.Stat_t
		err := syscall.Stat(path, &info)
		if err == nil && info.Size >= segmentHeaderBytes+entryHeaderBytes {
			end, err = readAt(path, info.Size-entryHeaderBytes, entryHeaderBytes)
		}
		if err != nil {
			return 0, nil, fmt.Errorf("%s: %w", path, err)
		}
		size += 512 * info.Blocks
	}
	return size, end, nil
}

// readReplicas adds to h what the disks of a stopped cluster hold.
func (c *cluster) readReplicas(h *history) error {
	groups, err := c.replicaDirs()
	if err != nil {
		return err
	}
	h.Replicas = map[int64][]replicaLog{}
	for epoch, dirs := range groups {
		for _, dir := range dirs {
			r, err := readLog(dir)
			if err != nil {
				return err
			}
			h.Replicas[epoch] = append(h.Replicas[epoch], r)
		}
	}
	return nil
}

func readLog(dir string) (r replicaLog, _ error) {
	l, err := storage.Open(dir, storage.Options{})
	if err != nil {
		return r, err
	}
	r = replicaLog{Dir: dir, Segments: len(glob(dir, segmentPattern)), Base: entry{Index: l.Base().Index, Offset: l.Base().Offset}}
	for next, end := l.Base().Index+1, l.Last().Index+1; next < end && err == nil; {
		var entries []storage.Entry
		entries, err = l.Read(next, end, 1<<20)
		for _, e := range entries {
			size := int64(entryHeaderBytes + len(e.Data))
			r.Entries = append(r.Entries, entry{e.Index, e.Term, e.Type, e.Count, e.Offset, size, crc32.ChecksumIEEE(e.Data)})
			next++
		}
	}
	return r, errors.Join(err, l.Close())
}
