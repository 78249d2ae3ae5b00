package faultfs

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
)

// Crash returns what a power loss at this moment could leave, as a new FS
// without hook or capacity; f itself goes on unharmed. With a nil random, all
// that is unsynced is lost. Otherwise each unsynced change of a name or a file
// is kept, lost or torn, regardless of those before it.
func (f *FS) Crash(random *rand.Rand) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	names := maps.Clone(f.durable)
	for _, c := range f.pending {
		if random != nil && random.IntN(2) == 0 {
			c.apply(names)
		}
	}
	after := New()
	// Sorted, for parents to precede their children and for a seed to repeat itself.
	for _, path := range slices.Sorted(maps.Keys(names)) {
		if after.isDir(filepath.Dir(path)) {
			content := names[path].afterCrash(random)
			after.names[path] = &inode{isDir: names[path].isDir, content: content, durable: content.clone()}
		}
	}
	after.durable = maps.Clone(after.names)
	return after
}

func (n *inode) afterCrash(random *rand.Rand) image {
	content := n.durable.clone()
	if random == nil {
		return content
	}
	for _, e := range n.pending {
		split := random.IntN(len(e.data) + 1)
		switch random.IntN(5) {
		case 0: // lost
			continue
		case 1: // only its start is stored
			e.data = e.data[:split]
		case 2: // only its end is stored
			e.pos, e.data = e.pos+int64(split), e.data[split:]
		}
		content.apply(e)
	}
	return content
}
