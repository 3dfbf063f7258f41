// Package intmap has a map for the lookups that are made for every record, of the WAL or of the stored feed.
//
// Their keys are few at a time, and close together: the xids of open transactions, and the numbers of files
// and shapes. So a key's low bits mostly find it with no hashing, which was a tenth of the time spent on small transactions.
package intmap

import (
	"iter"
	"maps"
)

const slots = 32

// Map is like Go's map. Its zero value is empty and ready for use.
type Map[K ~uint32 | ~uint64, V any] struct {
	near [slots]entry[K, V]
	// far has the keys that found their slot taken.
	far map[K]V
	// nearCount is how many slots are used.
	nearCount int
}

type entry[K ~uint32 | ~uint64, V any] struct {
	key   K
	used  bool
	value V
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return m.nearCount + len(m.far) }

// Lookup returns a key's value, and whether it has one.
func (m *Map[K, V]) Lookup(key K) (value V, found bool) {
	if e := &m.near[key%slots]; e.key == key && e.used {
		return e.value, true
	}
	if len(m.far) > 0 {
		value, found = m.far[key]
	}
	return value, found
}

// Get returns a key's value, or the zero value.
func (m *Map[K, V]) Get(key K) V {
	value, _ := m.Lookup(key)
	return value
}

// Set gives a key a value.
func (m *Map[K, V]) Set(key K, value V) {
	e := &m.near[key%slots]
	switch {
	case !e.used:
		if len(m.far) > 0 {
			delete(m.far, key)
		}
		e.key, e.used, e.value = key, true, value
		m.nearCount++
	case e.key == key:
		e.value = value
	case m.far == nil:
		m.far = map[K]V{key: value}
	default:
		m.far[key] = value
	}
}

// Delete removes a key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	if e := &m.near[key%slots]; e.key == key && e.used {
		*e = entry[K, V]{}
		m.nearCount--
	} else {
		delete(m.far, key)
	}
}

// Clone returns a map with the same keys and values.
func (m *Map[K, V]) Clone() Map[K, V] {
	clone := *m
	clone.far = maps.Clone(m.far)
	return clone
}

// All yields the keys and their values, in no order. Keys may be deleted meanwhile.
func (m *Map[K, V]) All(yield func(K, V) bool) {
	for i := range m.near {
		if e := &m.near[i]; e.used && !yield(e.key, e.value) {
			return
		}
	}
	maps.All(m.far)(yield)
}

// Keys is All without the values.
func (m *Map[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) { m.All(func(key K, _ V) bool { return yield(key) }) }
}

// Values is All without the keys.
func (m *Map[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) { m.All(func(_ K, value V) bool { return yield(value) }) }
}
