// Package store keeps the GCM's state in the data directory.
package store

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/datadir"
)

const file = "gcm"

// Load returns the State that was last saved, or an empty one if dir has never been in a cluster.
func Load(dir *datadir.Dir) (*cluster.State, error) {
	s := new(cluster.State)
	content, err := dir.ReadFile(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	default:
		if err := bsonproto.Unmarshal(content, s); err != nil {
			return nil, datadir.Damaged(dir.FilePath(file), err.Error())
		}
		if s.Cluster == "" {
			return nil, datadir.Damaged(dir.FilePath(file), "it names no cluster")
		}
	}
	if joined := dir.Cluster(); joined != "" && joined != s.Cluster {
		return nil, fmt.Errorf("the data directory %s belongs to cluster %s, whose GCM runs elsewhere: name that one in --gcm, or use another --data-dir",
			dir.Path(), joined)
	}
	return s, nil
}

// Save returns when s is on disk.
func Save(dir *datadir.Dir, s *cluster.State) error {
	return dir.WriteFile(file, bsonproto.Marshal(s))
}
