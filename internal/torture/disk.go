package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	definitions "github.com/roq-go/roq/internal/cluster"
	storage "github.com/roq-go/roq/internal/log"
)

const segmentPattern = "*.seg"

// glob is for fixed patterns, which cannot be malformed.
func glob(parts ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(parts...)) // its only error is a malformed pattern
	return paths
}

// damage is a file, and its content up to and including a flipped bit.
type damage struct {
	path   string
	prefix []byte
}

// flipBit damages a log of a queue or of the GCM. It keeps to the first half of a file, which has long
// been synced, so roqd must never take the damage for a torn tail. It returns nil if there is no log.
func flipBit(dataDir string, choice int) (*damage, error) {
	segments := append(glob(dataDir, "queues", "*", "*", segmentPattern), glob(dataDir, "gcm", "*", segmentPattern)...)
	if len(segments) == 0 {
		log.Print("  the host has no log, so this is only a kill")
		return nil, nil
	}
	path := segments[choice%len(segments)]
	data, err := os.ReadFile(path)
	if err != nil || len(data) < 2 {
		return nil, err
	}
	bit := choice / len(segments) % (len(data) / 2 * 8)
	data[bit/8] ^= 1 << (bit % 8)
	log.Printf("  byte %d of %d in %s", bit/8, len(data), path)
	return &damage{path, data[:bit/8+1]}, os.WriteFile(path, data, 0o600)
}

func (d *damage) checkGone() error {
	data, err := os.ReadFile(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if bytes.HasPrefix(data, d.prefix) {
		return fmt.Errorf("%s is still damaged", d.path)
	}
	return err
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

// replicaDirs returns the directories of each Exchange's voting replicas, and fails if one is missing.
func (c *cluster) replicaDirs() (map[int][]string, error) {
	q, err := c.definition()
	if err != nil {
		return nil, err
	}
	dirs := map[int][]string{}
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
			dirs[x.ID] = append(dirs[x.ID], found[0])
		}
	}
	return dirs, nil
}

// awaitFollowers gives a replica that lags the time to catch up, before the logs are compared.
func (c *cluster) awaitFollowers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	err := await(ctx, "all replicas are of one size", func(context.Context) error {
		groups, err := c.replicaDirs()
		for id, dirs := range groups {
			sizes := map[int64]bool{}
			for _, dir := range dirs {
				size, sizeErr := logSize(dir)
				sizes[size], err = true, errors.Join(err, sizeErr)
			}
			if len(sizes) > 1 {
				return fmt.Errorf("those of the Exchange %d are not", id)
			}
		}
		return err
	})
	if err != nil {
		log.Print(err) // the checker says whether they really differ
	}
}

func logSize(dir string) (size int64, _ error) {
	for _, path := range glob(dir, segmentPattern) {
		info, err := os.Stat(path)
		if err != nil {
			return 0, err
		}
		size += info.Size()
	}
	return size, nil
}

// readReplicas adds to h what the disks of a stopped cluster hold.
func (c *cluster) readReplicas(h *history) error {
	groups, err := c.replicaDirs()
	if err != nil {
		return err
	}
	h.Replicas = map[int][]replicaLog{}
	for id, dirs := range groups {
		for _, dir := range dirs {
			entries, err := readLog(dir)
			if err != nil {
				return err
			}
			h.Replicas[id] = append(h.Replicas[id], replicaLog{dir, entries})
		}
	}
	return nil
}

func readLog(dir string) (all []entry, _ error) {
	l, err := storage.Open(dir, storage.Options{})
	if err != nil {
		return nil, err
	}
	for next, end := l.Base().Index+1, l.Last().Index+1; next < end && err == nil; {
		var entries []storage.Entry
		entries, err = l.Read(next, end, 1<<20)
		for _, e := range entries {
			all = append(all, entry{e.Index, e.Term, e.Type, e.Count, e.Offset, crc32.ChecksumIEEE(e.Data)})
			next++
		}
	}
	return all, errors.Join(err, l.Close())
}
