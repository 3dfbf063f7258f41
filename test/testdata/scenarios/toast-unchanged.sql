-- An update that leaves an out-of-line value alone logs only a pointer to it.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
create table post (id int primary key, views int, plain text, packed text, meta jsonb);
alter table post alter plain set storage external;
insert into post values (1, 0, noise(1, 9000), repeat(noise(2, 900), 400), to_jsonb(noise(3, 7000))), (2, 0, 'a', repeat('b', 5000), '1');
update post set views = 1;
update post set id = 3 where id = 1;
begin;
insert into post values (4, 0, noise(4, 9000), null, null);
-- The chunks are in this very transaction, but they belong to the insert.
update post set views = 1 where id = 4;
update post set plain = noise(5, 4000), packed = plain where id = 4;
update post set plain = plain || '' where id = 4;
commit;
alter table post replica identity full;
update post set views = 2;
update post set meta = null, packed = noise(6, 3000) where id = 3;
delete from post where id = 3;
-- Sizes around one, two and three chunks, and one of a few thousand chunks.
insert into post (id, plain) select n, noise(n, n) from generate_series(1990, 2040) n;
insert into post (id, plain) select n, noise(n, n) from unnest('{3991,3992,3993,5987,5988,5989}'::int[]) n;
insert into post (id, plain) values (5, repeat(noise(7, 1000), 3000));
\with lz4
alter table post alter packed set compression lz4;
insert into post (id, packed) values (6, repeat(noise(8, 900), 900)), (7, repeat('inline', 900));
update post set views = 9 where id in (6, 7);
alter table post alter packed set compression pglz;
insert into post (id, packed) select id + 2, packed from post where id in (6, 7);
delete from post where id between 6 and 9;
