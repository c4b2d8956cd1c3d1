// Package servicev1 holds the messages and the generated client of Sluice's service, which service.proto describes.
package servicev1
