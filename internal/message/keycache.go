package message

import (
	"encoding/binary"
	"math/bits"
)

// A filter's cache has about one slot for each subscription, within these limits. So it needs less memory than they do.
const minCacheSlots, maxCacheSlots = 256, 4096

// missesPerEviction lets some keys stay in a cache that is too small for all. It is odd, so that both slots of a pair get a turn.
const missesPerEviction = 15

const shortKeySize = 32

// shortKey is the start of a key, filled up with zeros. It is a struct so that it stays in registers.
type shortKey struct{ a, b, c, d uint64 }

// shortKeyMasks has, for each length, the bits of so many bytes.
var shortKeyMasks = func() (masks [shortKeySize + 1]shortKey) {
	var ones [shortKeySize]byte
	for i := range ones {
		ones[i] = 0xff
		masks[i+1] = loadShortKey(&ones, &shortKey{^uint64(0), ^uint64(0), ^uint64(0), ^uint64(0)})
	}
	return masks
}()

func loadShortKey(b *[shortKeySize]byte, mask *shortKey) shortKey {
	return shortKey{
		binary.LittleEndian.Uint64(b[:]) & mask.a, binary.LittleEndian.Uint64(b[8:]) & mask.b,
		binary.LittleEndian.Uint64(b[16:]) & mask.c, binary.LittleEndian.Uint64(b[24:]) & mask.d,
	}
}

func (k shortKey) equal(o shortKey) bool { return (k.a^o.a)|(k.b^o.b)|(k.c^o.c)|(k.d^o.d) == 0 }

// slot chooses one of so many. Its hash needs no seed, since keys that collide only miss the cache.
func (k shortKey) slot(slots int) uint64 {
	i, _ := bits.Mul64(k.a*0x9e3779b97f4a7c15+k.b*0xc2b2ae3d27d4eb4f+k.c*0xff51afd7ed558ccd+k.d*0xd6e8feb86659fd93, uint64(slots))
	return i
}

// cacheSlot is the result of one look-up.
type cacheSlot[S comparable] struct {
	key shortKey
	// end is 1 + the key's length, or 0 in an empty slot.
	end  int
	node *Node[S]
}

func (s *cacheSlot[S]) has(key shortKey, length int) bool {
	return s.end == length+1 && s.key.equal(key)
}

// findShort looks up the key b[:length], and remembers the result. A key may be in either slot of a pair.
func (f *Filter[S]) findShort(b *[shortKeySize]byte, length int) *Node[S] {
	key := loadShortKey(b, &shortKeyMasks[length])
	var slot *cacheSlot[S]
	if f.cache != nil {
		i := key.slot(len(f.cache))
		slot = &f.cache[i]
		if slot.end != 0 && !slot.has(key, length) {
			slot = &f.cache[i^1]
		}
		if slot.has(key, length) {
			return slot.node
		}
		if slot.end != 0 && f.misses%2 == 0 {
			slot = &f.cache[i]
		}
	}
	node := f.find(b[:length], f.patterns).node
	f.misses++
	if slot == nil {
		// Waiting for many misses spares a filter that is idle, or often changes.
		if slots := min(max(1<<bits.Len(uint(f.subscriptions)), minCacheSlots), maxCacheSlots); f.misses > slots {
			f.cache = make([]cacheSlot[S], slots)
		}
	} else if slot.end == 0 || f.misses%missesPerEviction == 0 {
		*slot = cacheSlot[S]{key, length + 1, node}
	}
	return node
}
