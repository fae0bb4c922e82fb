// Package all registers every store, for a program that takes its store's URL
// from its configuration. It links every store's client too.
package all
