package client

import "cmp"

// recentMapSize is how many of the keys that were put last a recentMap is sure to hold.
const recentMapSize = 1 << 16

// recentMap is a map that stays bounded by forgetting its oldest keys. The zero value is empty.
type recentMap[K, V comparable] struct{ newer, older map[K]V }

// get returns the zero value for a key that the map does not hold.
func (m *recentMap[K, V]) get(key K) V { return cmp.Or(m.newer[key], m.older[key]) }

func (m *recentMap[K, V]) put(key K, value V) {
	if m.newer == nil || len(m.newer) >= recentMapSize {
		m.older, m.newer = m.newer, map[K]V{}
	}
	m.newer[key] = value
}

func (m *recentMap[K, V]) remove(key K) {
	delete(m.newer, key)
	delete(m.older, key)
}
