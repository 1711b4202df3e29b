"""Readers for signed network files: edge lists, matrices, Pajek, GraphML, GML and GEXF."""
