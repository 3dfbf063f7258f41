-- Each row is read with the shape that its table had at that moment of the transaction.
begin;
create table form (id int primary key, a smallint, b float8, c text);
alter table form replica identity full;
insert into form values (1, 1, 1.25, 'one');
alter table form drop b;
insert into form values (2, 2, 'two');
alter table form add b uuid, drop a;
insert into form values (3, 'three', md5('3')::uuid);
alter table form rename b to swap;
alter table form rename c to b;
alter table form rename swap to c;
update form set id = id + 10;
create schema attic;
alter table form set schema attic;
create table form (label text primary key);
insert into form values ('the name is taken again');
delete from attic.form where id = 11;
drop schema attic cascade;
commit;
begin;
create table mayfly as select n, n::text as word from generate_series(1, 3) n;
select 1 as n into mayfly2;
drop table mayfly, mayfly2;
commit;
-- Two tables trade names.
create table next_form (label text primary key, version int);
begin;
insert into form values ('old');
alter table form rename to swap;
alter table next_form rename to form;
alter table swap rename to next_form;
insert into form values ('new', 2);
commit;
-- Before 16, pgoutput goes on using a schema's old name.
\since 16
begin;
create schema cellar;
alter table form set schema cellar;
insert into cellar.form values ('before', 3);
alter schema cellar rename to vault;
delete from vault.form;
commit;
